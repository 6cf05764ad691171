"""Meta-training for a class-symmetric head, to which it does not matter what a class is called.

Such a head has a prior with mean 0, and adapts by ridge regression on one-hot labels. It serves
tasks that each permute shared classes, and through `few_shot` tasks with classes of their own.
Training minimises the cross-entropy of each row under the regression on other rows of its task,
which has a closed form. The bound sets only the coefficient of the hyper-KL.

`SymmetricTrainer` gives its loss to `LastLayerTrainer`, which runs the steps. Its `self.hyper`
is the hyper-posterior, a module with all that is learned: the shared layers, the prior over the
last layer, and `log_multipliers`, four free parameters that become the `RidgeSettings`.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from skmeta._data.rows import Rows
from skmeta._families.links import OneHot, few_shot_terms
from skmeta._learners.last_layer.cholesky import invert
from skmeta._learners.last_layer.hyper_posterior import HeadUnits, LastLayerHyperPosterior
from skmeta._learners.last_layer.learner import LastLayerLearner
from skmeta._learners.last_layer.trainer import Batch, HostBatch, LastLayerTrainer, StepLoss
from skmeta._learners.sizing import LastLayerJobSize
from skmeta._learners.validation import fit_shrinkage

_FEWEST_STEPS = 250  # if `max_iter` is "auto"
# The prior's standard deviation at the start, in units of 1 / sqrt(fan-in).
_INITIAL_STD = 0.7
# The values of the `RidgeSettings` before training.
_INITIAL_RIDGE = 0.1
_INITIAL_SCALE = 15.0
_INITIAL_VARIANCE_DAMPING = 5.0
# The smallest chance for a task's rows to be support rows in a step.
_MIN_SUPPORT_CHANCE = 0.15
# The ridge of a row that is not a support row. It is so large that the row teaches nothing.
_IGNORING_RIDGE = 1e3
# The one-shot loss takes each class's first, second and third row in turn as its example.
_N_ONE_SHOT_SETS = 3
# The logit of a class that cannot be the answer. It is finite, as some losses are multiplied by 0.
_ABSENT_LOGIT = -1e4
# Keeps a mean over no rows from a division by 0.
_TINY = 1e-12


class RidgeSettings(NamedTuple):
    """The four numbers that this trainer learns beside the weights."""

    ridge: Tensor  # the regression's penalty, before the extra ridge for classes with few rows
    # logits = scale * mean / sqrt(1 + variance_damping * variance), for the mean and the variance
    # that the regression predicts. `OneHot` has the second number as `averaging`.
    scale: Tensor
    variance_damping: Tensor
    one_shot_scale: Tensor  # of the logits in the one-shot loss


class _Tasks(NamedTuple):
    """The tasks of one step, as the head sees them."""

    coordinates: Tensor  # (tasks, rows, coordinates): each row's have a Euclidean norm of 1
    y: Tensor  # (tasks, rows)
    labels: Tensor  # (tasks, rows, classes): one-hot, and 0 for padding
    row_weights: Tensor  # (tasks, rows): 0 for padding


class SymmetricTrainer(LastLayerTrainer):
    """Learns features, a ridge and a scale of logits, by which a task's rows predict each other."""

    # `LastLayerTrainer` reads this, and builds a class-symmetric head because it is not None.
    _initial_ridge_link = OneHot(_INITIAL_SCALE, _INITIAL_VARIANCE_DAMPING)
    # The subclass `FewShotTrainer` turns this off for rows with very many features.
    _adds_one_shot_loss = True

    def _job_size(self) -> LastLayerJobSize:
        batch_size = self.learner.settings.batch_size
        return LastLayerJobSize(
            self.settings, self.tasks.sizes, batch_size, self.network, fewest_steps=_FEWEST_STEPS
        )

    def _hyper_posterior(self) -> LastLayerHyperPosterior:
        unit = self.learner.prior.std
        return LastLayerHyperPosterior(
            self.network,
            self.learner,
            rank=self.size.rank,
            widths=self.settings.widths,
            units=HeadUnits(mean=unit, std=_INITIAL_STD * unit, factors=unit),
            n_multipliers=len(RidgeSettings._fields),
        )

    def _ridge_settings(self) -> RidgeSettings:
        """The current settings. Each is its initial value times a learned multiplier."""
        multipliers = self.hyper.log_multipliers.exp().unbind()
        return RidgeSettings(
            ridge=_INITIAL_RIDGE * multipliers[0],
            scale=_INITIAL_SCALE * multipliers[1],
            variance_damping=_INITIAL_VARIANCE_DAMPING * multipliers[2],
            one_shot_scale=_INITIAL_SCALE * multipliers[3],
        )

    def _draw(self) -> HostBatch:
        """Draw the next tasks in a shuffled queue, and some rows of each.

        "is_support" (tasks, rows) marks the rows that the regression is fitted on.
        """
        n_tasks = min(self.size.tasks_per_step, len(self._pool))
        if len(self._queue) < n_tasks:
            self._queue = self._rng.permutation(self._pool)
        tasks = self._queue[:n_tasks]
        self._queue = self._queue[n_tasks:]

        # A task's rows are in random order. Its batch starts at a random one, and wraps round.
        task_sizes = self.rows.sizes[tasks]
        width = min(self.rows.sizes.max(), self.size.rows_per_task)
        positions = np.arange(width)
        first_rows = self._rng.integers(task_sizes)
        indices_in_task = (first_rows[:, None] + positions) % task_sizes[:, None]
        indices = self.rows.starts[tasks, None] + indices_in_task
        self._sizes = np.minimum(task_sizes, width)
        row_weights = (positions < self._sizes[:, None]).astype(np.float32)
        if self._row_weights is not None:
            row_weights *= self._row_weights[indices]
        batch = {"indices": indices, "weights": row_weights}
        if self._task_columns.hides_any:
            batch["hidden"] = self._task_columns.draw(n_tasks, self._rng)

        # For half of the tasks the chance is below 1, so that the probabilities suit few rows too.
        chances = self._rng.uniform(0, 2, size=(len(row_weights), 1)).clip(min=_MIN_SUPPORT_CHANCE)
        is_drawn = self._rng.random(row_weights.shape) < chances
        return batch | {"is_support": is_drawn & (row_weights > 0)}

    def _loss(self, batch: Batch) -> StepLoss:
        row_weights = batch["weights"]
        features, y = self._features_and_targets(batch)
        coordinates = self.hyper.head().coordinates(features)
        n_classes = self.learner.family.targets.n_classes
        labels = one_hot(y, n_classes) * (row_weights > 0)[..., None].float()
        tasks = _Tasks(coordinates, y, labels, row_weights)

        risks, kls = self._left_out_risks_and_kls(tasks, batch["is_support"])
        loss = risks.mean()
        if self._adds_one_shot_loss:
            loss = loss + self._one_shot_loss(tasks)
        return StepLoss(loss, risks, kls)

    def _left_out_risks_and_kls(self, tasks: _Tasks, is_support: Tensor) -> tuple[Tensor, Tensor]:
        """Each task's mean loss when a row is predicted from the other support rows, and its KL.

        The KL is only reported, and leaves out the covariance's part.
        """
        settings = self._ridge_settings()
        labels = tasks.labels * is_support[..., None]  # (tasks, rows, classes)
        counts = labels.sum(dim=1, keepdim=True)  # (tasks, 1, classes)
        # A task with few rows of each class gets an extra ridge, (tasks, 1, 1), which shrinks its
        # predictions. The gains, (tasks, rows, classes), multiply them back up. They go by the
        # rows that predict a row, so the row itself is not counted.
        counts_without_row = counts - labels
        extra_ridge, gains = few_shot_terms(counts, counts_without_row)
        task_ridges = settings.ridge + extra_ridge[..., 0]  # (tasks, 1)
        # Weighting a row's loss by w is the same as dividing its ridge by w.
        support_ridges = task_ridges / tasks.row_weights.where(is_support, 1)
        ridges = torch.where(is_support, support_ridges, _IGNORING_RIDGE)  # (tasks, rows)

        # With A = inv(gram + diag(ridges)), the regression without row i predicts it with the mean
        # labels[i] - (A @ labels)[i] / A[i, i], and the variance 1 / A[i, i] - ridges[i].
        gram = tasks.coordinates @ tasks.coordinates.mT  # (tasks, rows, rows)
        inverse = invert(gram + torch.diag_embed(ridges))
        duals = inverse @ labels  # (tasks, rows, classes)
        diagonal = inverse.diagonal(dim1=1, dim2=2)
        variances = (1 / diagonal - ridges).clamp(min=0)
        means = gains * (labels - duals / diagonal[..., None])
        damping = (1 + settings.variance_damping * variances[..., None]).rsqrt()
        logits = settings.scale * means * damping

        loss_weights = tasks.row_weights
        if not self.learner.family.targets.are_shared:
            # A task's own classes are only those of its other support rows. A row of any other
            # class cannot be predicted, and is not scored.
            is_available = counts > labels  # (tasks, rows, classes)
            logits = logits.masked_fill(~is_available, _ABSENT_LOGIT)
            loss_weights = loss_weights * is_available.gather(2, tasks.y[..., None])[..., 0]
        losses = cross_entropy(logits.mT, tasks.y, reduction="none")

        # |shift|² / 2, for shift = duals.T @ coordinates.
        kls = (duals * (gram @ duals)).sum(dim=(1, 2)) / 2
        risks = (losses * loss_weights).sum(dim=1) / loss_weights.sum(dim=1).clamp(min=_TINY)
        return risks, kls

    def _one_shot_loss(self, tasks: _Tasks) -> Tensor:
        """The mean loss of classifying each row by the nearest of one example from each class.

        This loss pulls the features of a class's rows together. With many rows, a regression can
        learn to ignore directions in which a class varies, so its loss does not remove them. With
        one row of each class it cannot, and the nearest example must already be the right one.
        """
        labels, y = tasks.labels, tasks.y
        n_tasks, _, n_classes = labels.shape
        # The loss is averaged over a few sets of examples. Set k has the k-th row of each class.
        turns = torch.arange(1, _N_ONE_SHOT_SETS + 1, device=y.device).view(-1, 1, 1, 1)
        example_labels = labels * (labels.cumsum(dim=1) == turns)  # (sets, tasks, rows, classes)
        examples = example_labels.mT @ tasks.coordinates  # (sets, tasks, classes, coordinates)
        has_example = example_labels.sum(dim=2) > 0  # (sets, tasks, classes)
        # A row is scored if its class has an example, and it is not that example.
        scored_labels = labels * has_example[:, :, None] - example_labels
        loss_weights = tasks.row_weights * scored_labels.sum(dim=3)  # (sets, tasks, rows)

        # The logits are scaled cosines: (sets, tasks, rows, answers).
        scaled = self._ridge_settings().one_shot_scale * tasks.coordinates
        if self.learner.family.targets.are_shared:
            logits = scaled @ examples.mT
        else:
            # Other tasks' classes serve as further wrong answers. A broadcast product would copy
            # all examples for each task, which einsum does not.
            y = y + n_classes * torch.arange(n_tasks, device=y.device)[:, None]
            logits = torch.einsum("trf,scf->strc", scaled, examples.flatten(1, 2))
            has_example = has_example.flatten(1)[:, None]
        logits = logits.masked_fill(~has_example[:, :, None], _ABSENT_LOGIT)
        losses = cross_entropy(logits.movedim(3, 1), y.expand_as(loss_weights), reduction="none")
        return (losses * loss_weights).sum() / loss_weights.sum().clamp(min=_TINY)

    def validate(self, tasks: Rows) -> None:
        """Calibrate the answers for a task with no rows, which can only be a constant."""
        shrinkage = fit_shrinkage(self._current_learner(), self.tasks, tasks, self.runtime.device)
        self.learner = replace(self.learner, shrinkage=shrinkage)

    def finish(self, draw_seed: int | None) -> tuple[LastLayerLearner, float | None]:
        if self.family.targets.are_shared and self.learner.shrinkage is None:
            self.validate(self.tasks)  # there were no validation tasks, so all stand in
        return super().finish(draw_seed)

    def _current_learner(self) -> LastLayerLearner:
        learner = self._learner_with(self.hyper.head())
        settings = self._ridge_settings()
        link = OneHot(settings.scale.item(), settings.variance_damping.item())
        # Under a squared loss, the KL coefficient is the ridge.
        return replace(learner.with_kl_coefficient(settings.ridge.item()), ridge_link=link)
