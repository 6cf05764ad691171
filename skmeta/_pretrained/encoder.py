"""The transformer from texts or images to embeddings."""

import os
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import TransformerMixin, clone
from sklearn.utils import Tags
from tqdm.auto import tqdm

from skmeta._pretrained import hub
from skmeta._pretrained.inputs import as_image, as_text, items_of, key_of
from skmeta._runtime.device import device_or_cpu, resolve_device
from skmeta._runtime.kept import known_embeddings
from skmeta._runtime.precision import full_precision
from skmeta._runtime.sklearn_private import Interval
from skmeta._saving.versioned import VersionedEstimator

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
    _takes_tasks_together = True  # see `transform_each`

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
        self.prompt_ = self._prompt_for(hub.load(name, weights, resolve_device(self.device)))
        self.weights_ = weights
        return self

    def _prompt_for(self, model: hub.Model) -> str | None:
        if self.prompt == "auto":
            return model.needed_prompt
        if self.prompt and model.takes_images:
            raise ValueError("prompt would have no effect, as this model reads images.")
        return self.prompt

    def _fitted(self) -> Self:
        """It also works without `fit`, as a fitted copy."""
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
        fitted, device = self._fitted(), device_or_cpu(self.device)
        model = fitted._model(device)
        embed = model.embed if model.takes_images else partial(model.embed, prompt=fitted.prompt_)
        prepare = as_image if model.takes_images else as_text
        keys = [key_of(i) if model.takes_images else as_text(i, row) for row, i in enumerate(items)]
        known = known_embeddings().setdefault((fitted.weights_, fitted.prompt_), {})
        new = {key: row for row, key in enumerate(keys) if key not in known}
        rows = sorted(new.values(), key=lambda row: len(keys[row]))  # like lengths need no padding
        with (
            full_precision(device),
            tqdm(total=len(rows), desc="encoding", unit="row", delay=_QUIET_SECONDS) as bar,
        ):
            for start in range(0, len(rows), self.batch_size):
                batch = rows[start : start + self.batch_size]
                with model.lock:
                    embeddings = embed([prepare(items[row], row) for row in batch])
                known.update(zip((keys[row] for row in batch), embeddings, strict=True))
                bar.update(len(batch))
        return np.stack([known[key] for key in keys]).astype(np.float32)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Get the names of the embedding's columns."""
        model = self._fitted()._model(device_or_cpu(self.device))
        with model.lock, torch.no_grad():
            width = model.embed(
                [as_image(np.zeros((8, 8)), 0) if model.takes_images else ""]
            ).shape[1]
        return np.array([f"embedding{place}" for place in range(width)], dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit, tags.input_tags.two_d_array, tags.input_tags.string = False, False, True
        return tags
