"""The numbers of a grouped model's `Summary`: average effects with intervals, and variances.

The learner's `MixedView` gives the terms of a regression on the encoded columns. This file solves
it, takes its errors by task, and reads the contrasts of `variants` off the coefficients.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.stats import t as student_t

from skmeta._data.rows import Rows, indices_in_task
from skmeta._grouped.snapshot import Snapshot
from skmeta._grouped.table import Table
from skmeta._grouped.variants import (
    N_REFERENCES,
    Design,
    columns_constant_within_tasks,
    design_for,
    encode,
    encoded_variants,
    made_up_table,
)
from skmeta._learners.mixed_view import MixedView, Regression

LEVEL = 0.95  # of the intervals
MOST_COEFFICIENTS = 1000  # the work is cubic in them
# A large model is read on a sample, of at most so many rows and so many numbers in its terms.
_MOST_ROWS = 60_000
_MOST_NUMBERS = 2**24
_FEWEST_ROWS_OF_A_TASK = 20  # a task is thinned no further. Tasks are left out instead
_ROWS_FOR_VARIANCES = 4000
# The regression has no penalty, so an embedding's hundreds of columns would fit the noise. It gets
# at most so many columns for all texts, and only one for each so many rows.
_MOST_TEXT_COMPONENTS = 64
_ROWS_PER_TEXT_COMPONENT = 15
# A column is left out if the earlier ones explain all but this share of its information.
_ALIASED = 1e-7
_TINY = 1e-300


class Variances(NamedTuple):
    """What makes rows' working targets differ."""

    columns: float
    tasks: float
    drift: float
    noise: float


class AverageEffects(NamedTuple):
    """The arrays are (contrasts, latents), on the link's scale. An aliased contrast has NaN."""

    names: list[str]
    effects: np.ndarray
    margins: np.ndarray  # half the intervals' widths
    task_stds: np.ndarray
    variances: Variances
    half_life: float | None
    n_tasks: int  # that all this rests on
    n_rows: int


def average_effects(model: Snapshot, view: MixedView, known: Table) -> AverageEffects:
    """Read the model on its stored rows, which are `known` in their raw form."""
    learner = model.prior.learner
    unit = model.family.link.unit
    rng = np.random.default_rng(0)  # a model always gives the same summary
    n_columns, n_of_texts = _affordable_columns(model, view.n_latents, n_rows=len(known.keys))
    rows = _sample(model, np.unique(known.keys), view.n_latents, rng, n_columns=n_columns)
    basis = _basis_with_narrow_texts(model, rows, n_of_texts)
    regression = _regression_in_basis(model, view, rows, basis)

    names, low, high, n_units, of_numbers, is_of_task = _contrasts(model, known, rows)
    changes = (high.mean(axis=1) - low.mean(axis=1)) / learner.network.scaling.scale
    changes = changes.reshape(len(n_units), rows.X[0].size) / n_units[:, None]
    changes = np.pad(changes, ((0, 0), (1, 0)))  # no contrast changes the column of ones
    changes = changes if basis is None else changes @ basis
    is_number = changes[of_numbers].any(axis=0)
    contrasts = _for_each_latent(changes, view.n_latents)
    solution = _solve(regression, is_number=np.tile(is_number, view.n_latents))
    margins = _margins(solution, contrasts, rows, n_between_tasks=1 + int(is_of_task.sum()))
    is_known = solution.tells(contrasts)

    of_prior = view.task_stds(low, high) / n_units if len(n_units) else n_units
    task_variances = np.square(of_prior).repeat(view.n_latents)
    task_variances += _missing_variances(regression, solution, contrasts)
    task_stds = np.where(is_of_task.repeat(view.n_latents), 0, task_variances.clip(min=0) ** 0.5)

    def on_link_scale(values: np.ndarray) -> np.ndarray:
        return unit * np.where(is_known, values, np.nan).reshape(-1, view.n_latents)

    variances, half_life = _variances(view, rows, regression, solution, rng=rng)
    return AverageEffects(
        names=names,
        effects=on_link_scale(contrasts @ solution.coefficients),
        margins=on_link_scale(margins),
        task_stds=on_link_scale(task_stds),
        variances=Variances(*map(float, variances)),
        half_life=half_life,
        n_tasks=rows.n_tasks,
        n_rows=len(rows.y),
    )


def _affordable_columns(model: Snapshot, n_latents: int, *, n_rows: int) -> tuple[int, int]:
    """The regression's number of columns, ones included, and how many of them stand for texts."""
    n_text_columns = len(model.encoder.text_columns)
    n_others = 1 + math.prod(model.prior.learner.network.row_shape) - n_text_columns
    n_affordable = min(
        _MOST_TEXT_COMPONENTS,
        n_rows // _ROWS_PER_TEXT_COMPONENT,
        MOST_COEFFICIENTS // n_latents - n_others,
    )
    n_of_texts = min(n_text_columns, max(n_affordable, 1))
    return n_others + n_of_texts, n_of_texts


def _basis_with_narrow_texts(model: Snapshot, rows: Rows, n_components: int) -> np.ndarray | None:
    """A map from the regression's columns to fewer. None if the texts take few enough already.

    Texts have no effects to report, and need only be held fixed. So their columns give way to their
    main principal components.
    """
    text_columns = np.array(model.encoder.text_columns, dtype=int)
    if len(text_columns) <= n_components:
        return None
    texts = model.prior.learner.network.scaling(rows.X)[:, text_columns].astype(float)
    texts -= texts.mean(axis=0)
    _, directions = np.linalg.eigh(texts.T @ texts)  # by rising variance

    n_columns = 1 + rows.X[0].size
    of_texts = np.zeros((n_columns, n_components))
    of_texts[1 + text_columns] = directions[:, -n_components:]
    return np.hstack([np.delete(np.eye(n_columns), 1 + text_columns, axis=1), of_texts])


def _regression_in_basis(
    model: Snapshot, view: MixedView, rows: Rows, basis: np.ndarray | None
) -> Regression:
    """The regression on ``columns @ basis``. The wide terms are made for some tasks at a time."""
    if basis is None:
        return view.regression(rows, model.prior.runtime(model.placement, rows))
    n_latents = view.n_latents
    chunk_of_task = rows.starts * n_latents**2 * len(basis) // _MOST_NUMBERS
    parts = []
    for tasks in np.split(np.arange(rows.n_tasks), np.flatnonzero(np.diff(chunk_of_task)) + 1):
        chunk = rows.select(tasks)
        wide = view.regression(chunk, model.prior.runtime(model.placement, chunk))
        by_latent = wide.weighted_columns.reshape(-1, len(basis))
        narrow = wide._replace(
            columns=wide.columns @ basis,
            weighted_columns=(by_latent @ basis).reshape(len(chunk.y), n_latents, -1),
            piece_starts=wide.piece_starts + rows.starts[tasks[0]],
        )
        parts.append(narrow)
    return Regression(*map(np.concatenate, zip(*parts, strict=True)))


def _sample(
    model: Snapshot, keys: np.ndarray, n_latents: int, rng: np.random.Generator, *, n_columns: int
) -> Rows:
    """The stored rows that teach. Of too many, the largest tasks are thinned first."""
    n_coefficients = n_latents * n_columns
    if n_coefficients > MOST_COEFFICIENTS:
        raise ValueError(
            f"summary estimates at most {MOST_COEFFICIENTS:,} coefficients, but this model has "
            f"{n_coefficients:,}. Each numeric column and each category takes one, or one for each "
            "class if there are three or more unordered classes. Fit on fewer columns, or use "
            "task_effects or explain."
        )
    most_rows = min(_MOST_ROWS, _MOST_NUMBERS // (n_latents * n_coefficients))
    keys = rng.permutation(keys)
    fewest_rows = np.minimum(model.store.counts(keys), _FEWEST_ROWS_OF_A_TASK)
    rows = model.store.of(keys[np.cumsum(fewest_rows) <= most_rows])
    rows = rows.take(model.family.targets.is_known(rows.y))

    largest = rows.sizes.max()
    while np.minimum(rows.sizes, largest).sum() > most_rows:
        largest = max(largest * 9 // 10, _FEWEST_ROWS_OF_A_TASK)
    # The rows that stay are evenly spaced, and so span their task's whole time.
    places, sizes = indices_in_task(rows.sizes).astype(int), rows.sizes[rows.task_of_row]
    rows = rows.take(places * largest % sizes < largest)
    if not len(rows.y):
        raise ValueError(
            "summary has no rows to work from, as all rows that the model holds have labels that "
            "it has not learned yet. Call refit() first."
        )
    return replace(rows, sizes=rows.sizes[rows.sizes > 0])


class _Contrasts(NamedTuple):
    """What the effects compare. Each array has an entry for each effect."""

    names: list[str]
    low: np.ndarray  # encoded rows: (contrasts, references, *row)
    high: np.ndarray
    n_units: np.ndarray  # between the two
    of_numbers: np.ndarray  # marks the contrasts of a numeric column
    is_of_task: np.ndarray  # marks those of a column that never changes within a task


def _contrasts(model: Snapshot, known: Table, rows: Rows) -> _Contrasts:
    """The contrasts of `task_effects`, and one for the trend if the time is a column of its own."""
    design = design_for(model, known)
    variants = _encoded_variants(model, design, known)
    of_tasks = columns_constant_within_tasks(known)
    columns = [contrast.column for contrast in design.contrasts]
    contrasts = _Contrasts(
        names=[contrast.name for contrast in design.contrasts],
        low=variants[1::2],
        high=variants[2::2],
        n_units=np.array([contrast.n_units for contrast in design.contrasts]),
        of_numbers=np.isin(columns, list(design.numeric_columns)),
        is_of_task=np.isin(columns, list(of_tasks)),
    )
    clock = model.encoder.table_encoder and model.encoder.table_encoder.clock_
    if not clock or clock.latest is None:
        return contrasts

    time_column = model.encoder.time_columns[0]
    times = rows.X[:, time_column].astype(float)
    early, late = variants[:1].copy(), variants[:1].copy()
    early[..., time_column] = times.min()
    late[..., time_column] = times.max()
    return _Contrasts(
        names=[*contrasts.names, str(clock.name)],
        low=np.concatenate([contrasts.low, early]),
        high=np.concatenate([contrasts.high, late]),
        n_units=np.append(contrasts.n_units, np.ptp(times) or 1),
        of_numbers=np.append(contrasts.of_numbers, True),
        is_of_task=np.append(contrasts.is_of_task, False),
    )


def _encoded_variants(model: Snapshot, design: Design, known: Table) -> np.ndarray:
    """The design's variants, of shape (variants, references, *row)."""
    first_row = np.zeros(N_REFERENCES, dtype=int)  # any task will do
    ids, hashed_ids = known.ids.take(first_row), known.hashed_ids.take(first_row)
    references = made_up_table(design.references, ids, hashed_ids)
    unchanged = encode(model, references, n_profiles=1)
    parts = encoded_variants(model, references, design.variants, unchanged)
    [variants] = np.concatenate(list(parts), axis=1)
    return variants


def _for_each_latent(changes: np.ndarray, n_latents: int) -> np.ndarray:
    """From (contrasts, columns) to (contrasts * latents, latents * columns).

    With several classes, each one's effect is against the mean of all, as in `task_effects`.
    """
    products = np.einsum("ki,ab->kabi", changes, _against_mean(n_latents))
    return products.reshape(len(changes) * n_latents, n_latents * changes.shape[1])


def _against_mean(n_latents: int) -> np.ndarray:
    """The matrix that removes what all classes' latents have in common, which says nothing."""
    return np.eye(n_latents) - (1 / n_latents if n_latents > 1 else 0)


class _Solution(NamedTuple):
    """The fitted regression. All latents' coefficients stand in one vector."""

    coefficients: np.ndarray
    information: np.ndarray  # D.T inv(V) D
    inverse: np.ndarray  # of that, with zeros for the coefficients that were left out
    row_scores: np.ndarray  # (rows, coefficients): each row's term in D.T inv(V) residuals
    is_number: np.ndarray  # marks the coefficients of numeric features

    def variances_of(self, contrasts: np.ndarray) -> np.ndarray:
        """The variances of the contrasts' estimates, if V is right."""
        return ((contrasts @ self.inverse) * contrasts).sum(axis=1)

    def tells(self, contrasts: np.ndarray) -> np.ndarray:
        """Mark the contrasts that the rows can tell.

        A number that other columns determine is left out, and they take its effect, as in lme4. But
        a contrast of categories must not depend on which of their columns were left out.
        """
        unreachable = (contrasts - contrasts @ self.inverse @ self.information)[:, ~self.is_number]
        tolerances = _ALIASED**0.5 * np.abs(contrasts).max(axis=1)
        return (self.variances_of(contrasts) > 0) & (np.abs(unreachable).max(axis=1) <= tolerances)


def _solve(regression: Regression, *, is_number: np.ndarray) -> _Solution:
    columns, weighted_columns = regression.columns, regression.weighted_columns
    n_rows, n_latents, _ = weighted_columns.shape
    information = np.concatenate([columns.T @ weighted_columns[:, a] for a in range(n_latents)])
    inverse = _generalised_inverse(information, order=np.argsort(is_number, kind="stable"))
    coefficients = inverse @ (regression.weighted_targets.T @ columns).ravel()
    weighted_residuals = regression.weighted_targets - weighted_columns @ coefficients
    row_scores = (weighted_residuals[:, :, None] * columns[:, None]).reshape(n_rows, -1)
    return _Solution(coefficients, information, inverse, row_scores, is_number)


def _margins(
    solution: _Solution, contrasts: np.ndarray, rows: Rows, *, n_between_tasks: int
) -> np.ndarray:
    """Half the width of each contrast's interval, from a sandwich variance over the tasks.

    `n_between_tasks` coefficients, the intercept among them, are told by the tasks' levels alone.
    """
    task_scores = np.add.reduceat(solution.row_scores, rows.starts)
    influences = task_scores @ (solution.inverse @ contrasts.T)
    n_free_tasks = max(1, rows.n_tasks - n_between_tasks)
    by_tasks = np.square(influences).sum(axis=0) * rows.n_tasks / n_free_tasks
    # Few tasks, or a category that few of them have, can agree by chance. So the variance is never
    # below what the model itself expects.
    variances = np.maximum(by_tasks, solution.variances_of(contrasts))
    return student_t.ppf((1 + LEVEL) / 2, n_free_tasks) * variances**0.5


def _missing_variances(
    regression: Regression, solution: _Solution, contrasts: np.ndarray
) -> np.ndarray:
    """What the prior lacks of each contrast's variance between tasks. It may be negative.

    The prior's own variances are shrunk towards each other. This is one step of Fisher's scoring
    from there: a task's score for a slope should have its information as its variance.
    """
    columns, starts = regression.columns, regression.piece_starts
    # The change of the coefficients that raises a contrast by 1: (coefficients, contrasts).
    directions = contrasts.T / (np.square(contrasts).sum(axis=1) + _TINY)
    scores = np.add.reduceat(solution.row_scores, starts) @ directions
    informations = np.zeros_like(scores)
    for latent, of_latent in enumerate(np.split(directions, regression.weighted_targets.shape[1])):
        products = (columns @ of_latent) * (regression.weighted_columns[:, latent] @ directions)
        informations += np.add.reduceat(products, starts)
    excess = (np.square(scores) - informations).sum(axis=0)
    return excess / (np.square(informations).sum(axis=0) + _TINY)


def _generalised_inverse(information: np.ndarray, order: np.ndarray) -> np.ndarray:
    """The inverse without the columns that earlier ones in `order` determine, which get zeros.

    Those are found by Cholesky's method, which here skips a column that has nothing left.
    """
    factor = np.zeros_like(information)
    kept = []
    for column in order:
        unexplained = information[:, column] - factor @ factor[column]
        if unexplained[column] > _ALIASED * information[column, column] > 0:
            factor[:, column] = unexplained / unexplained[column] ** 0.5
            kept.append(column)
    inverse = np.zeros_like(information)
    inverse[np.ix_(kept, kept)] = np.linalg.inv(information[np.ix_(kept, kept)])
    return inverse


def _variances(
    view: MixedView,
    rows: Rows,
    regression: Regression,
    solution: _Solution,
    *,
    rng: np.random.Generator,
) -> tuple[Variances, float | None]:
    """The variances, and the half-life of the drift."""
    assert rows.time is not None
    chosen = rng.permutation(len(rows.y))[:_ROWS_FOR_VARIANCES]
    tasks = rows.task_of_row[chosen]
    partners = rows.starts[tasks] + rng.integers(rows.sizes[tasks])
    gaps = rows.time[chosen] - rows.time[partners]
    of_tasks, of_drift = view.variances_of_tasks(rows.X[chosen], gaps)
    shared_latents = view.shared_latents(rows.X[chosen])
    variances = Variances(
        columns=_variance_of_columns(shared_latents, regression.columns[chosen], solution),
        tasks=of_tasks,
        drift=of_drift,
        # A class or a count can have next to no precision, so those are averaged before inverting.
        noise=1 / regression.precisions.mean(),
    )
    spans = rows.last_times - rows.time[rows.starts]
    return variances, view.half_life(span=spans[tasks].mean())


def _variance_of_columns(latents: np.ndarray, columns: np.ndarray, solution: _Solution) -> float:
    """The variance of the model's shared `latents`, once their shrinkage is undone.

    The model's own linear part gives way to the regression's, and its curves stay. The arrays are
    (rows, latents) and (rows, columns).
    """
    n_rows, n_latents = latents.shape
    against_mean = _against_mean(n_latents)
    own_coefficients, *_ = np.linalg.lstsq(columns, latents, rcond=None)
    coefficients = solution.coefficients.reshape(n_latents, -1).T
    unshrunk = latents + columns @ (coefficients - own_coefficients)

    # The errors of the coefficients would add this much variance, even if no column had an effect.
    centred = columns - columns.mean(axis=0)
    from_errors = np.sum(np.kron(against_mean, centred.T @ centred / n_rows) * solution.inverse)
    corrected = (unshrunk @ against_mean).var(axis=0).mean() - from_errors / n_latents
    return max(corrected, (latents @ against_mean).var(axis=0).mean())
