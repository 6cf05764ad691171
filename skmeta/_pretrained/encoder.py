"""`PretrainedEncoder`, the public transformer from texts or images to embeddings.

Users pass it as ``preprocessor=``, or put it in a pipeline. It holds only a model's name and
fingerprint, so it is cheap to clone and to save, and it asks `hub` for the model on each call.
"""

import os
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import TransformerMixin, clone
from sklearn.utils import Tags
from tqdm.auto import tqdm

from skmeta._pretrained import hub
from skmeta._pretrained.inputs import as_image, as_text, image_key, items_of
from skmeta._runtime.caches import embedding_cache
from skmeta._runtime.device import device_or_cpu, resolve_device
from skmeta._runtime.precision import full_precision
from skmeta._runtime.sklearn_private import Interval
from skmeta._saving.versioned import VersionedEstimator

# A job that is shorter than this shows no progress bar.
_QUIET_SECONDS = 2


class PretrainedEncoder(TransformerMixin, VersionedEstimator):
    """Turn texts or images into embeddings, with a model from the Hugging Face hub.

    It learns nothing from its input, so certificates stand behind it. It needs the extra
    ``skmeta[pretrained]``, and never runs a model's remote code. A job of more than two seconds
    shows a progress bar.

    Parameters
    ----------
    name : str or path
        A model on the hub, such as "sentence-transformers/all-MiniLM-L6-v2" for texts or
        "facebook/dinov2-small" for images, or a folder that holds one.
    revision : str, default=None
        A branch, tag or commit on the hub. None is the main branch.
    prompt : str or None, default="auto"
        A prefix for every text. "auto" takes the one that the model needs: its own prompt for
        classification, its prompt for queries if it has one for documents too, or "query: " for
        the e5 models. None adds nothing but the model's default prompt, if it has one.
    batch_size : int, default=32
        Rows that go through the model at once.
    device : str or torch.device, default="auto"
        "auto" is CUDA if there is one. A fitted encoder whose device is absent warns, and uses
        the CPU.

    Attributes
    ----------
    weights_ : str
        The commit that `fit` found, or the folder's checksum. A saved encoder holds this, and not
        the weights. It loads those very weights again, and refuses others.
    prompt_ : str or None
        The prefix that `fit` settled on. A saved encoder keeps it.

    Examples
    --------
    >>> from skmeta import PACBayesMetaClassifier, PretrainedEncoder
    >>> encoder = PretrainedEncoder("sentence-transformers/all-MiniLM-L6-v2")
    >>> meta = PACBayesMetaClassifier(preprocessor=encoder, shared_classes=False)
    """

    _saved_as = "pretrained_encoder"
    _parameter_constraints: ClassVar[dict] = {
        "name": [str, os.PathLike],
        "revision": [str, None],
        "prompt": [str, None],
        "batch_size": [Interval(Integral, 1, None, closed="left")],
        "device": [str, torch.device],
    }
    # Tells `_compose` to send all tasks' rows through at once first, so that batches are full.
    # Each task's own call then finds its embeddings remembered.
    _takes_tasks_together = True

    def __init__(
        self,
        name: str | os.PathLike,
        *,
        revision: str | None = None,
        prompt: str | None = "auto",
        batch_size: int = 32,
        device: str | torch.device = "auto",
    ) -> None:
        self.name = name
        self.revision = revision
        self.prompt = prompt
        self.batch_size = batch_size
        self.device = device

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Load the model, and find out which weights and prompt it has. X and y are not read."""
        self._validate_params()
        name = os.fspath(self.name)
        weights = hub.fingerprint(name, self.revision)
        model = hub.load(name, weights, resolve_device(self.device))
        self.prompt_ = self._prompt_for(model)
        self.weights_ = weights
        return self

    def _prompt_for(self, model: hub.Model) -> str | None:
        if self.prompt == "auto":
            return model.needed_prompt
        if self.prompt and model.takes_images:
            raise ValueError("prompt would have no effect, as this model reads images.")
        return self.prompt

    def _fitted(self) -> Self:
        """Return this encoder if it is fitted, or else a fitted copy, since `fit` is optional."""
        return self if hasattr(self, "weights_") else clone(self).fit()

    def _model(self, device: torch.device) -> hub.Model:
        return hub.load(os.fspath(self.name), self.weights_, device)

    def transform(self, X: Any) -> np.ndarray:
        """Compute one embedding for each row. A row that recurs is encoded once.

        Parameters
        ----------
        X : list, array, series or one-column DataFrame
            Texts, of which a missing one counts as empty. Or images: from PIL, as paths of files,
            or as arrays of pixels from 0 to 255, or floats from 0 to 1.

        Returns
        -------
        ndarray of shape (n_rows, n_features)
        """
        items = items_of(X)
        if not items:
            raise ValueError("X has no rows.")
        fitted = self._fitted()
        device = device_or_cpu(self.device)
        model = fitted._model(device)

        keys: list[Any]
        if model.takes_images:
            keys = [image_key(item) for item in items]
        else:
            keys = [as_text(item, row) for row, item in enumerate(items)]
        # Within one call of an estimator, this has the rows of earlier calls of `transform` too.
        embedding_of_key = embedding_cache().setdefault((fitted.weights_, fitted.prompt_), {})
        row_of_new_key = {key: row for row, key in enumerate(keys) if key not in embedding_of_key}
        # A batch of texts of like lengths needs little padding.
        new_rows = sorted(row_of_new_key.values(), key=lambda row: len(keys[row]))

        with (
            full_precision(device),
            tqdm(total=len(new_rows), desc="encoding", unit="row", delay=_QUIET_SECONDS) as bar,
        ):
            for start in range(0, len(new_rows), self.batch_size):
                rows = new_rows[start : start + self.batch_size]
                embeddings = fitted._embed(model, {row: items[row] for row in rows})
                embedding_of_key.update(zip((keys[row] for row in rows), embeddings, strict=True))
                bar.update(len(rows))
        return np.stack([embedding_of_key[key] for key in keys]).astype(np.float32)

    def _embed(self, model: hub.Model, item_of_row: dict[int, Any]) -> np.ndarray:
        """Run one batch of texts or images through the model."""
        with model.lock:
            if model.takes_images:
                return model.embed([as_image(item, row) for row, item in item_of_row.items()])
            texts = [as_text(item, row) for row, item in item_of_row.items()]
            return model.embed(texts, prompt=self.prompt_)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Get the names of the embedding's columns."""
        fitted = self._fitted()
        model = fitted._model(device_or_cpu(self.device))
        # Models declare their width in many ways, so measure it on a blank row.
        blank = np.zeros((8, 8)) if model.takes_images else ""
        with torch.no_grad():
            n_features = fitted._embed(model, {0: blank}).shape[1]
        return np.array([f"embedding{index}" for index in range(n_features)], dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.two_d_array = False
        tags.input_tags.string = True
        return tags
