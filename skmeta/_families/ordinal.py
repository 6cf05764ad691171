"""Classes that have an order, such as low, mid and high: ``ordinal=True``.

The last layer then has a single latent, and *cuts* divide its line into the classes. That is the
cumulative logit model (McCullagh 1980): P(rank <= k) = sigmoid(cut_k - latent). A task's rows all
tell of that one latent, so it adapts from fewer rows than with a latent for each class.

The outputs are still one logit for each class, in the order of the sorted labels. A class's *rank*
is its place in the classes' own order.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from skmeta._data.rows import Rows
from skmeta._families.categorical import Classes
from skmeta._families.links import PROBIT, Link
from skmeta._families.noise import Noise
from skmeta._runtime.arrays import Array, as_tensor
from skmeta._runtime.device import on_device
from skmeta.nn import CumulativeLogits

# The lowest class has no cut below it, and the highest none above. This distance stands in for
# infinity, whose gradient would be NaN.
_FAR = 1e4
# Cuts stay at least this far apart, so that every class stays possible.
_SMALLEST_GAP = 1e-3
# One step of `matched` moves a cut by at most this much.
_MAX_MOVE = 1.0


@dataclass(frozen=True)
class CumulativeLink(Link):
    """One latent for all classes. The higher it is, the higher the class."""

    family: "OrderedClasses"

    averaging = PROBIT
    scale_in_words = "the log-odds of a higher class"

    def _cuts_around(self, y: Tensor, like: Tensor) -> tuple[Tensor, Tensor]:
        """The cut below and the cut above each target's class."""
        cuts = self.family.cuts_like(like)
        ranks = self.family.ranks_on(y.device)[y]
        return pad(cuts, (1, 0), value=-_FAR)[ranks], pad(cuts, (0, 1), value=_FAR)[ranks]

    def losses(self, latents: Tensor, y: Tensor) -> Tensor:
        below, above = self._cuts_around(y, like=latents)
        latents = latents[..., 0, :]
        return -CumulativeLogits.log_probabilities(below - latents, above - latents)

    def gradient_hessian(self, latents: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        below, above = self._cuts_around(y, like=latents)
        # The probabilities of a lower class, and of no higher one.
        lower = (below - latents[:, 0]).sigmoid()
        no_higher = (above - latents[:, 0]).sigmoid()
        hessians = lower * (1 - lower) + no_higher * (1 - no_higher)
        return (1 - lower - no_higher)[:, None], hessians

    def outputs(self, latents: Tensor) -> Tensor:
        return self.predictive(latents, variances=torch.zeros_like(latents[:, 0]))

    def predictive(self, means: Array, variances: Array, noise_factors: Any = 1.0) -> Array:
        means, variances = as_tensor(means), as_tensor(variances)
        cuts = self.family.cuts_like(means)[:, None]
        cumulative = (cuts - means) / (1 + self.averaging * variances[:, None]).sqrt()
        return CumulativeLogits.by_rank(cumulative)[:, self.family.ranks_on(means.device)]

    def output_weights(self, weights: Tensor) -> Tensor:
        """The latent takes the place of the module's last output."""
        return pad(weights, (0, 0, self.family.n_outputs - 1, 0))

    def latent_weights(self, weights: np.ndarray) -> np.ndarray:
        order = np.argsort(self.family.ranks)
        return weights[order[-1:]] - weights[order[:1]]

    def on_link_scale(self, outputs: Tensor) -> np.ndarray:
        """The log-odds of a higher class, averaged over the cuts."""
        by_rank = outputs[0, np.argsort(self.family.ranks)]
        no_higher = by_rank.logcumsumexp(dim=0)[:-1]
        higher = by_rank.flip(0).logcumsumexp(dim=0).flip(0)[1:]
        return (higher - no_higher).mean(dim=0, keepdim=True).numpy()


class _Cuts(Noise):
    """The cuts say how wide each class is beside the logistic noise, so they are learned as it."""

    def matched(self, latents: Tensor, y: Tensor, weights: Tensor, n_free_rows: float) -> Any:
        """Move each cut by a Newton step, towards as many rows below it as are predicted."""
        family = self.family
        cuts = family.cuts_like(latents)[:, None]
        predicted = (cuts - latents[0]).sigmoid()  # (cuts, rows)
        ranks_of_cuts = torch.arange(len(cuts), device=y.device)[:, None]
        is_below = family.ranks_on(y.device)[y] <= ranks_of_cuts
        gradients = ((predicted - is_below.to(predicted.dtype)) * weights).sum(dim=1)
        hessians = (predicted * (1 - predicted) * weights).sum(dim=1) + 1  # 1 for an empty class
        moved = cuts[:, 0] - (gradients / hessians).clamp(-_MAX_MOVE, _MAX_MOVE)
        # The intercept takes up any common shift.
        return replace(family, cuts=_apart((moved - moved.mean()).numpy(force=True)))

    @property
    def n_parameters(self) -> int:
        return len(self.family.cuts) - 1

    def with_parameters(self, values: Tensor) -> Any:
        """Multiply the gaps between cuts by exp(`values`)."""
        gaps = self.family.cuts_like(values).diff() * values.exp()
        cuts = pad(gaps, (1, 0)).cumsum(dim=0)
        return replace(self.family, cuts=cuts - cuts.mean())

    def as_parameters(self) -> tuple[Any, np.ndarray]:
        """Cuts that are 1 apart, and the logarithms of the true gaps."""
        cuts = self.family.cuts
        even_cuts = np.arange(len(cuts)) - (len(cuts) - 1) / 2
        return replace(self.family, cuts=even_cuts), np.log(np.diff(cuts))


@dataclass(frozen=True, eq=False, kw_only=True)
class OrderedClasses(Classes):
    """Three classes or more, which all tasks share, with an order."""

    ranks: Any  # (classes,): of each of the `labels`
    cuts: Any = None  # (classes - 1,), rising, with a mean of 0. `scaled` sets them

    @classmethod
    def of(cls, classes: Classes, order: Sequence[Any]) -> Self:
        """The `classes` in this `order`, which may also name labels that do not occur."""
        position_of = {label: position for position, label in enumerate(order)}
        repeated = [label for position, label in enumerate(order) if position_of[label] != position]
        if repeated:
            raise ValueError(
                f"The classes' order, {list(order)}, has {repeated[0]!r} twice. List each label "
                "once in ordinal."
            )
        labels = classes.labels.tolist()
        lacking = [label for label in labels if label not in position_of]
        if lacking:
            raise ValueError(
                f"The classes' order, {list(order)}, lacks the label {lacking[0]!r}. Pass ordinal "
                "a list of all labels, from the lowest to the highest."
            )
        ranks = np.argsort(np.argsort([position_of[label] for label in labels]))
        return cls(classes.labels, classes.weights, classes.balance_each_task, ranks=ranks)

    def without_gaps(self, scores: np.ndarray) -> np.ndarray:
        order = np.argsort(self.ranks)
        by_rank = scores[:, order]
        from_below = np.minimum.accumulate(by_rank, axis=1)
        from_above = np.minimum.accumulate(by_rank[:, ::-1], axis=1)[:, ::-1]
        return np.maximum(from_below, from_above)[:, self.ranks]

    @property
    def link(self) -> Link:
        return CumulativeLink(self)

    @property
    def noise(self) -> Noise:
        return _Cuts(self)

    def scaled(self, rows: Rows) -> Self:
        """Start from the cuts that give each class its share of the rows."""
        codes = rows.y[self.targets.is_known(rows.y)]
        counts = np.bincount(self.ranks[codes], minlength=self.n_outputs) + 0.5
        shares_below = counts.cumsum()[:-1] / counts.sum()
        cuts = np.log(shares_below / (1 - shares_below))
        return replace(self, cuts=_apart(cuts - cuts.mean()))

    def on(self, device: torch.device) -> Self:
        return replace(
            self, cuts=on_device(self.cuts.astype(np.float32), device), ranks=self.ranks_on(device)
        )

    def cuts_like(self, values: Tensor) -> Tensor:
        """The cuts, with the type and the device of `values`."""
        return on_device(self.cuts, values.device).to(values.dtype)

    def ranks_on(self, device: torch.device) -> Tensor:
        return on_device(self.ranks, device)


def declared_order(y: Any) -> list[Any] | None:
    """The order that the type of `y` gives its labels, as an ordered categorical or an Enum has."""
    dtype: Any = getattr(y, "dtype", None)
    if getattr(dtype, "ordered", False):  # pandas has arrays and indexes that are no series
        return dtype.categories.tolist()
    column = nw.from_native(y, allow_series=True, pass_through=True)
    if isinstance(column, nw.DataFrame) and len(column.columns) == 1:
        column = column[column.columns[0]]
    if isinstance(column, nw.Series) and nw.is_ordered_categorical(column):
        return column.cat.get_categories().to_list()
    return None


def _apart(cuts: np.ndarray) -> np.ndarray:
    """Rising cuts that are at least `_SMALLEST_GAP` apart."""
    steps = _SMALLEST_GAP * np.arange(len(cuts))
    return np.maximum.accumulate(cuts - steps) + steps
