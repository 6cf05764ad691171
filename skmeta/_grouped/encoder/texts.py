"""A column of `text_features`: from texts, through the user's transformer, to encoded columns.

The transformer gives each text an *embedding*. A dense one, as of a pretrained model, goes to the
prior as it is. But counts of words may have many thousands of columns, which no store could hold
for every row. So a sparse or very wide embedding is replaced by two summaries:

- *Scores* are a ridge regression's predictions of the target from the whole embedding. They hold
  what the text means to all tasks. Like all that is learned from targets, they are cross-fitted.
- *Components* are the embedding's principal components. They let each task have tastes of its own,
  and let the text interact with other columns.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.utils.sparsefuncs import mean_variance_axis

from skmeta._compose.mixing import why_void
from skmeta._grouped.cells import distinct, plain
from skmeta._grouped.encoder.effects import NEW_TASK_FOLD, LabelledRows, as_targets
from skmeta._runtime.caches import embedding_cache
from skmeta._runtime.seeds import seeded_copy

# Up to this width a dense embedding is kept whole, which is more accurate than its summaries.
_MOST_DENSE_COLUMNS = 1024
_N_COMPONENTS = 32  # without scores, twice or four times as many gained little
_N_MODELS = 5  # each leaves out two of the encoder's ten folds, which halves the fits
# The ridge is one of these multiples of the embedding's total variance. The best one hardly depends
# on the number of rows, so it is chosen on a sample.
_RIDGES = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0)
_ROWS_TO_CHOOSE_RIDGE = 3000
# A column in a unit of its own, such as a text's length, would drown the others. So none may have
# more than this share of the variance of all but the largest few.
_MOST_SHARE_OF_VARIANCE = 0.1
_N_LARGEST = 8
_LEAST_VARIANCE = 1e-6  # of a component, beside the first. Less is only rounding
_TINY = 1e-30

Embeddings = Any  # an array or a sparse matrix, of shape (texts, columns)


@dataclass(frozen=True, eq=False)
class Texts:
    """A fitted transformer, and the linear map from its output. The fields are saved by name."""

    transformer: Any
    # The map is ``embeddings @ weights + intercepts``. It gives the components, and then the scores
    # of one model after another. Model i has not seen the folds that are i, modulo `n_models`.
    weights: np.ndarray | None  # None if the embedding is kept whole
    intercepts: np.ndarray
    n_components: int
    n_models: int

    @classmethod
    def fit(
        cls, transformer: Any, values: np.ndarray, name: Any, rows: LabelledRows, *, seed: int
    ) -> Self:
        """Fit a copy of `transformer` on the distinct texts among `values`, with no labels."""
        texts, text_of_row = _distinct_texts(values, name)
        transformer = seeded_copy(transformer, seed)
        embeddings = _checked(_fit_transform(transformer, texts), len(texts), name)
        _refuse_if_rows_mix(transformer, texts, name)

        n_columns = embeddings.shape[1]
        if n_columns <= (_N_COMPONENTS if sparse.issparse(embeddings) else _MOST_DENSE_COLUMNS):
            fitted = cls(transformer, None, np.zeros(n_columns), n_columns, n_models=0)
        else:
            factors = _factors_of_columns(embeddings)
            X = embeddings @ sparse.diags_array(factors)
            components = _principal_components(X, seed)
            models = _cross_fitted_ridges(X[text_of_row], rows)
            weights, intercepts = zip(components, *models, strict=True)
            fitted = cls(
                transformer,
                weights=(factors[:, None] * np.hstack(weights)).astype(np.float32),
                intercepts=np.concatenate(intercepts),
                n_components=len(intercepts[0]),
                n_models=len(models),
            )
        fitted._remember(texts, embeddings)
        return fitted

    @property
    def _n_scores(self) -> int:
        return (len(self.intercepts) - self.n_components) // max(self.n_models, 1)

    @property
    def width(self) -> int:
        return self.n_components + self._n_scores

    def suffixes(self) -> list[str]:
        components = [f"component{index}" for index in range(self.n_components)]
        return components + [f"score{index}" for index in range(self._n_scores)]

    def write(self, out: np.ndarray, values: np.ndarray, name: Any, folds: np.ndarray) -> None:
        """Fill `out`, of shape (n_rows, width), for rows whose tasks are in these `folds`."""
        if not len(values):
            return
        texts, text_of_row = _distinct_texts(values, name)
        mapped = self._mapped(texts, name)
        out[:, : self.n_components] = mapped[text_of_row, : self.n_components]
        if not self.n_models:
            return
        # A training task gets the scores of the model that never saw it, and any other their mean.
        scores = mapped[:, self.n_components :].reshape(len(texts), self.n_models, -1)
        out[:, self.n_components :] = np.where(
            (folds == NEW_TASK_FOLD)[:, None],
            scores.mean(axis=1)[text_of_row],
            scores[text_of_row, folds % self.n_models],
        )

    def _mapped(self, texts: list[str], name: Any) -> np.ndarray:
        """Embed and map distinct texts. Within one `fit`, none is embedded a second time."""
        by_text = embedding_cache().get(self, {})
        if new_texts := [text for text in texts if text not in by_text]:
            embeddings = _checked(self.transformer.transform(new_texts), len(new_texts), name)
            by_text = self._remember(new_texts, embeddings)
        return np.stack([by_text[text] for text in texts])

    def _remember(self, texts: list[str], embeddings: Embeddings) -> dict[str, np.ndarray]:
        if self.weights is not None:
            mapped = embeddings @ self.weights + self.intercepts
        else:
            mapped = embeddings.toarray() if sparse.issparse(embeddings) else embeddings
        by_text = embedding_cache().setdefault(self, {})
        by_text.update(zip(texts, mapped, strict=True))
        return by_text


def targets_of_scores(y: np.ndarray, are_numbers: bool) -> np.ndarray:
    """What the scores predict, (scores, rows). A text may single out any class, however rare."""
    if are_numbers:
        return as_targets(y, are_numbers=True)
    classes, codes = np.unique(y, return_inverse=True)
    scored = np.arange(len(classes) if len(classes) > 2 else 1)
    return (codes == scored[:, None]).astype(float)


# The user's transformer.


def _distinct_texts(values: np.ndarray, name: Any) -> tuple[list[str], np.ndarray]:
    """Return a column's distinct texts, and each row's index among them."""
    cells, cell_of_row = distinct(values, name)
    as_texts = np.array([_as_text(cell) for cell in cells], dtype=object)
    # They are put in the order of their first rows, which is the same for every type of column.
    return distinct(as_texts[cell_of_row], name)


def _as_text(cell: Any) -> str:
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    cell = plain(cell)
    return "" if cell is None else str(cell)


def _fit_transform(transformer: Any, texts: list[str]) -> Any:
    with config_context(enable_metadata_routing=False):
        if hasattr(transformer, "fit_transform"):
            return transformer.fit_transform(texts)
        transformer.fit(texts)
        return transformer.transform(texts)


def _checked(output: Any, n_texts: int, name: Any) -> Embeddings:
    """Return a transformer's output in float64, or say what is wrong with it."""
    fault = f"In text_features, the transformer of column {name!r} must give"
    embeddings: Embeddings
    if sparse.issparse(output):
        embeddings = sparse.csr_array(output, dtype=float)
        numbers = embeddings.data
    else:
        try:
            numbers = np.array(output, dtype=float)  # a copy, as the cache will keep its rows
        except (ValueError, TypeError) as error:
            raise ValueError(f"{fault} numbers, equally many for each text.") from error
        embeddings = numbers[:, None] if numbers.ndim == 1 else numbers
    if embeddings.ndim != 2 or embeddings.shape[0] != n_texts:
        raise ValueError(
            f"{fault} a row for each text, but for {n_texts:,} texts it gave the shape "
            f"{embeddings.shape}."
        )
    if not np.isfinite(numbers).all():
        raise ValueError(
            f"{fault} finite numbers, but it gave NaN or infinity. Check what it gives for the "
            'empty text "", which stands in for a missing one.'
        )
    return embeddings


def _refuse_if_rows_mix(transformer: Any, texts: list[str], name: Any) -> None:
    # The trial needs four rows, and its two halves must differ.
    trial_texts = texts if len(texts) >= 4 else [*texts, "", "a", "a b"]
    if reason := why_void([("text", transformer)], [trial_texts]):
        raise ValueError(f"In text_features, for column {name!r}, {reason}")


# The two summaries. Each is a pair of weights (columns, outputs) and intercepts (outputs,).


def _variances(X: Embeddings) -> np.ndarray:
    return mean_variance_axis(X, axis=0)[1] if sparse.issparse(X) else X.var(axis=0)


def _factors_of_columns(embeddings: Embeddings) -> np.ndarray:
    """Return factors that shrink any column which is far larger than the others."""
    variances = _variances(embeddings)
    limit = _MOST_SHARE_OF_VARIANCE * np.sort(variances)[:-_N_LARGEST].sum()
    if not limit:  # only a few columns vary
        return np.ones(len(variances))
    return np.sqrt(limit / np.maximum(variances, limit))


def _principal_components(X: Embeddings, seed: int) -> tuple[np.ndarray, np.ndarray]:
    n_components = min(_N_COMPONENTS, X.shape[0] - 1)
    if not n_components or not _variances(X).any():
        return np.zeros((X.shape[1], 0)), np.zeros(0)
    pca = PCA(n_components, svd_solver="arpack", random_state=seed).fit(X)
    varies = pca.explained_variance_ > _LEAST_VARIANCE * pca.explained_variance_[0]
    weights = pca.components_[varies].T
    return weights, -pca.mean_ @ weights


def _cross_fitted_ridges(X: Embeddings, rows: LabelledRows) -> list[tuple[np.ndarray, np.ndarray]]:
    """Regress the targets on X (rows, columns). There is no model if only one task trains."""
    n_models = min(_N_MODELS, int(rows.folds.max()) + 1)
    if n_models < 2:
        return []
    model_of_row = rows.folds % n_models
    unit = _variances(X).sum() + _TINY

    def fitted(ridge: float, used: np.ndarray) -> Ridge:
        regression = Ridge(alpha=ridge * unit)
        return regression.fit(X[used], rows.targets.T[used], sample_weight=rows.weights[used])

    sample = np.arange(0, X.shape[0], 1 + X.shape[0] // _ROWS_TO_CHOOSE_RIDGE)

    def left_out_error(ridge: float) -> float:
        error = 0.0
        for model in range(n_models):
            is_left_out = model_of_row[sample] == model
            if is_left_out.any() and not is_left_out.all():
                asked = sample[is_left_out]
                predicted = fitted(ridge, sample[~is_left_out]).predict(X[asked])
                residuals = rows.targets.T[asked] - predicted.reshape(len(asked), -1)
                error += rows.weights[asked] @ np.square(residuals).sum(axis=1)
        return error

    best_ridge = min(_RIDGES, key=left_out_error)
    models = [fitted(best_ridge, np.flatnonzero(model_of_row != i)) for i in range(n_models)]
    return [(np.atleast_2d(each.coef_).T, np.atleast_1d(each.intercept_)) for each in models]
