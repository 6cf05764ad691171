"""`PretrainedEncoder`, the public transformer from texts or images to embeddings.

Users pass it as ``preprocessor=``, or put it in a pipeline. It holds only a model's name and
fingerprint, and any layers that it has tuned. It asks `hub` for the model on each call.
"""

import hashlib
import math
import os
from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import TransformerMixin, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from tqdm.auto import tqdm

from skmeta._pretrained import hub
from skmeta._pretrained.inputs import QUIET_SECONDS, Row, rows_of
from skmeta._pretrained.layers import SplitModel
from skmeta._pretrained.tuning import LabelledClass, Tuning, added, classes_of, tune
from skmeta._pretrained.windows import embed_in_windows
from skmeta._runtime.caches import embedding_cache
from skmeta._runtime.device import device_or_cpu, resolve_device, to_device
from skmeta._runtime.precision import full_precision
from skmeta._runtime.seeds import root_seed
from skmeta._runtime.sklearn_private import Interval, StrOptions
from skmeta._saving.versioned import VersionedEstimator

_Embed = Callable[[list[Any]], np.ndarray]  # from texts or PIL images to (n_rows, n_features)


class PretrainedEncoder(TransformerMixin, VersionedEstimator):
    """Turn texts or images into embeddings, with a model from the Hugging Face hub.

    By default it learns nothing from its input, so it leaves certificates valid. It needs the extra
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
    long_texts : {"pool", "cut"}, default="pool"
        What to do with a text that is longer than the model can read. "pool" embeds it in windows,
        and takes the mean of their embeddings. "cut" reads only its beginning, which is faster.
    tune_layers : int, default=0
        How many of the model's top layers `fit` trains on labelled rows. With a value above 0 the
        encoder learns from its input, so give it to a meta-learner as ``preprocessor=``, which
        keeps certificates valid.
    batch_size : int, default=32
        Rows that go through the model at once.
    device : str or torch.device, default="auto"
        "auto" is CUDA if there is one. A fitted encoder whose device is absent warns, and uses
        the CPU.
    random_state : int, RandomState or None, default=None
        Decides which rows tuning trains on, and which it validates on.

    Attributes
    ----------
    weights_ : str
        The commit that `fit` found, or the folder's checksum. A saved encoder holds this string,
        and not the weights. It loads exactly those weights again, and raises an error if it finds
        others.
    prompt_ : str or None
        The prefix that `fit` settled on. A saved encoder keeps it.
    is_tuned_ : bool
        Whether tuning helped, and was kept. If not, the embeddings are the pretrained ones.
    tuning_gain_ : float
        How much tuning raised the mean average precision with which a validation row finds the
        others of its class. It is NaN if it could not be measured.
    tuned_layers_ : dict of ndarray
        The weights of the tuned layers, which are saved with the encoder. Empty unless it is tuned.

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
        "long_texts": [StrOptions({"pool", "cut"})],
        "tune_layers": [Interval(Integral, 0, None, closed="left")],
        "batch_size": [Interval(Integral, 1, None, closed="left")],
        "device": [str, torch.device],
        "random_state": ["random_state"],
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
        long_texts: str = "pool",
        tune_layers: int = 0,
        batch_size: int = 32,
        device: str | torch.device = "auto",
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.name = name
        self.revision = revision
        self.prompt = prompt
        self.long_texts = long_texts
        self.tune_layers = tune_layers
        self.batch_size = batch_size
        self.device = device
        self.random_state = random_state

    def fit(
        self,
        X: Any = None,
        y: Any = None,
        *,
        descriptions: Mapping[Any, Any] | None = None,
        validation: tuple[Any, Any] | None = None,
    ) -> Self:
        """Load the model, and tune its top layers. With ``tune_layers=0`` no argument is read.

        Tuning moves the embeddings of each class closer together, by a supervised contrastive loss.
        The tuned layers are kept only if they clearly help on classes or rows that tuning has not
        seen.

        Parameters
        ----------
        X : list, array, series or one-column DataFrame, default=None
            Texts or images, as for `transform`. A row that recurs counts once.
        y : array-like of shape (n_rows,), default=None
            Class labels.
        descriptions : mapping, default=None
            Maps a label to a row that describes its class, such as the class's name. That row joins
            the class's rows. Labels that are not in `y` are ignored.
        validation : tuple (X, y), default=None
            Rows of three or more other classes, to judge the tuning on. By default, a fifth of the
            classes is set aside. With fewer than 15 classes, a fifth of each class's rows is set
            aside instead.

        Returns
        -------
        self
        """
        self._validate_params()
        if self.tune_layers and (X is None or y is None):
            raise ValueError(
                f"With tune_layers={self.tune_layers}, PretrainedEncoder requires y to be passed, "
                "but the target y is None, or X is None. Call fit(X, y) with class labels."
            )
        name, device = os.fspath(self.name), resolve_device(self.device)
        weights = hub.fingerprint(name, self.revision)
        model = hub.load(name, weights, device, bool(self.tune_layers))
        prompt = self._prompt_for(model)
        tuning = Tuning(weights={}, gain=math.nan)
        if self.tune_layers:
            are_images = model.takes_images
            with full_precision(device):
                tuning = tune(
                    SplitModel(model, self.tune_layers, prompt),
                    classes_of(rows_of(X, are_images), y, _described(descriptions, are_images)),
                    _validation_classes(validation, are_images),
                    seed=root_seed(self.random_state),
                    batch_size=self.batch_size,
                )

        self.prompt_ = prompt
        self.weights_ = weights
        self.is_tuned_ = bool(tuning.weights)
        self.tuning_gain_ = tuning.gain
        self.tuned_layers_ = tuning.weights
        self._tuned_scale = tuning.scale
        self._tuning_digest = _digest(tuning)
        return self

    def _prompt_for(self, model: hub.Model) -> str | None:
        if self.prompt == "auto":
            return model.needed_prompt
        if self.prompt and model.takes_images:
            raise ValueError(
                "prompt would have no effect, as this model reads images. Leave prompt out."
            )
        return self.prompt

    def _fitted(self, device: torch.device) -> Self:
        """Return this encoder if it is fitted, or a fitted copy if `fit` is optional."""
        if self.tune_layers != 0:
            check_is_fitted(self, "weights_")
        return self if hasattr(self, "weights_") else clone(self).set_params(device=device).fit()

    def _model(self, device: torch.device) -> hub.Model:
        return hub.load(os.fspath(self.name), self.weights_, device, self.is_tuned_)

    def transform(self, X: Any) -> np.ndarray:
        """Compute one embedding for each row. A row that recurs is encoded once.

        Parameters
        ----------
        X : list, array, series or one-column DataFrame
            Texts or images. A missing text counts as empty. An image is a PIL image, a file's path,
            or an array of pixels. Pixels go from 0 to 255, or as uint16 up to 65,535, or as floats
            from 0 to 1.

        Returns
        -------
        ndarray of shape (n_rows, n_features)
        """
        device = device_or_cpu(self.device)
        fitted = self._fitted(device)
        model = fitted._model(device)
        rows = rows_of(X, model.takes_images)

        # Within one call of an estimator, this has the rows of earlier calls of `transform` too.
        identity = fitted.weights_, fitted.prompt_, fitted.long_texts, fitted._tuning_digest
        embedding_of_key = embedding_cache().setdefault(identity, {})
        new_rows = [row for row in dict.fromkeys(rows) if row.key not in embedding_of_key]
        if new_rows:
            embedding_of_key.update(fitted._embed_rows(model, new_rows, device))
        return np.stack([embedding_of_key[row.key] for row in rows]).astype(np.float32)

    def _embed_rows(
        self, model: hub.Model, rows: list[Row], device: torch.device
    ) -> dict[Any, np.ndarray]:
        """Run the rows through the model in batches, and return their embeddings by key."""
        rows = sorted(rows, key=lambda row: row.length)
        embedding_of_key: dict[Any, np.ndarray] = {}
        with (
            full_precision(device),
            tqdm(total=len(rows), desc="encoding", unit="row", delay=QUIET_SECONDS) as bar,
        ):
            embed = self._tuned_embed(model, device) if self.is_tuned_ else self._plain_embed(model)
            for start in range(0, len(rows), self.batch_size):
                batch = rows[start : start + self.batch_size]
                items = [row.read() for row in batch]
                if self.long_texts == "pool" and model.windows is not None:
                    with model.lock:
                        windows = [model.windows(text, self.prompt_) for text in items]
                    embeddings = embed_in_windows(windows, embed, self.batch_size)
                else:
                    embeddings = embed(items)
                embedding_of_key.update(zip((row.key for row in batch), embeddings, strict=True))
                bar.update(len(batch))
        return embedding_of_key

    def _plain_embed(self, model: hub.Model) -> _Embed:
        def embed(items: list[Any]) -> np.ndarray:
            with model.lock:
                return model.embed(items, prompt=self.prompt_)

        return embed

    def _tuned_embed(self, model: hub.Model, device: torch.device) -> _Embed:
        # The saved weights say how many layers there are, as `tune_layers` may have been set anew.
        n_layers = len({name.partition(".")[0] for name in self.tuned_layers_})
        split_model = SplitModel(model, n_layers, self.prompt_)
        if split_model.pretrained.keys() != self.tuned_layers_.keys():
            raise ValueError(
                "This encoder was tuned with a release of transformers that names the model's "
                "weights differently. Install that release, or fit again."
            )
        weights = {name: to_device(values, device) for name, values in self.tuned_layers_.items()}
        return lambda items: added(*split_model.embed_both_ways(items, weights), self._tuned_scale)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Get the names of the embedding's columns."""
        device = device_or_cpu(self.device)
        fitted = self._fitted(device)
        model = fitted._model(device)
        # Models declare their width in many ways, so measure it on a blank row.
        blank = Row.of(np.zeros((8, 8)) if model.takes_images else "", 0, model.takes_images)
        (embedding,) = fitted._embed_rows(model, [blank], device).values()
        return np.array([f"embedding{index}" for index in range(len(embedding))], dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # `_compose` reads these two, to tell whether a step learns and whether it reads labels.
        learns = self.tune_layers != 0 or getattr(self, "is_tuned_", False)
        tags.requires_fit = learns
        tags.target_tags.required = learns
        tags.input_tags.two_d_array = False
        tags.input_tags.string = True
        return tags


def _described(descriptions: Any, are_images: bool) -> dict[Any, Row]:
    """Check the descriptions, and return them by label. A missing or empty text is none."""
    if descriptions is None:
        return {}
    if not hasattr(descriptions, "items"):
        raise ValueError(
            "descriptions must map each label to a row that describes its class, but it is a "
            f"{type(descriptions).__name__}."
        )
    rows = {
        label: Row.of(item, f"descriptions[{label!r}]", are_images)
        for label, item in descriptions.items()
    }
    return {label: row for label, row in rows.items() if row.key != ""}


def _validation_classes(validation: Any, are_images: bool) -> list[LabelledClass]:
    if validation is None:
        return []
    if not (isinstance(validation, tuple | list) and len(validation) == 2):
        raise ValueError("validation must be a pair (X, y), with rows of other classes.")
    X, y = validation
    return classes_of(rows_of(X, are_images), y, descriptions={})


def _digest(tuning: Tuning) -> str:
    """Return a hash of what was tuned, which keeps its embeddings apart from others in a cache."""
    digest = hashlib.blake2b(repr(tuning.scale).encode(), digest_size=16)
    for values in tuning.weights.values():
        digest.update(values.tobytes())
    return digest.hexdigest() if tuning.weights else ""
