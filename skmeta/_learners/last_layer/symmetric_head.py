"""Meta-training for a class-symmetric head, to which it does not matter what a class is called.

Such a head has a prior with mean 0, and adapts by ridge regression on one-hot labels. It serves
tasks that each permute shared classes, and through `few_shot` tasks with classes of their own.
Training minimises the cross-entropy of each row under the regression on other rows of its task,
which has a closed form. The bound sets only the coefficient of the hyper-KL.
"""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from skmeta._families.links import OneHot, few_shot_terms
from skmeta._learners.last_layer.cholesky import invert
from skmeta._learners.last_layer.learner import LastLayerLearner
from skmeta._learners.last_layer.trainer import Batch, Gradients, HostBatch, LastLayerTrainer

# Where the `RidgeSettings` start.
_INITIAL_RIDGE = 0.1
_INITIAL_SCALE = 15.0
_INITIAL_AVERAGING = 5.0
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

    ridge: Tensor
    scale: Tensor  # of the logits, as in `OneHot`
    averaging: Tensor  # how fast logits shrink with a row's variance, as in `OneHot`
    one_shot_scale: Tensor  # of the logits in the one-shot loss


class _Tasks(NamedTuple):
    """The tasks of one step, as the head sees them."""

    coordinates: Tensor  # (tasks, rows, coordinates), of length 1
    y: Tensor  # (tasks, rows)
    labels: Tensor  # (tasks, rows, classes): one-hot, and 0 for padding
    weights: Tensor  # (tasks, rows)


class SymmetricTrainer(LastLayerTrainer):
    """Learns features, a ridge and a scale of logits, by which a task's rows predict each other."""

    _ridge_link = OneHot(_INITIAL_SCALE, _INITIAL_AVERAGING)
    _adds_one_shot_loss = True

    def _ridge_settings(self) -> RidgeSettings:
        ridge, scale, averaging, one_shot_scale = self.hyper.log_settings.exp()
        return RidgeSettings(
            ridge=_INITIAL_RIDGE * ridge,
            scale=_INITIAL_SCALE * scale,
            averaging=_INITIAL_AVERAGING * averaging,
            one_shot_scale=_INITIAL_SCALE * one_shot_scale,
        )

    def _draw(self) -> HostBatch:
        """Draw a batch with "is_support" (tasks, rows), the rows that the regression is fit on."""
        batch = super()._draw()
        weights = batch["weights"]
        # For half of the tasks the chance is below 1, so that the probabilities suit few rows too.
        chances = self._rng.uniform(0, 2, size=(len(weights), 1)).clip(min=_MIN_SUPPORT_CHANCE)
        is_drawn = self._rng.random(weights.shape) < chances
        return batch | {"is_support": is_drawn & (weights > 0)}

    def _gradients(self, batch: Batch) -> Gradients:
        weights = batch["weights"]
        features, y = self._features_and_targets(batch)
        coordinates = self.hyper.head().coordinates(features)
        n_classes = self.learner.family.targets.n_classes
        labels = one_hot(y, n_classes) * (weights > 0)[..., None].float()
        tasks = _Tasks(coordinates, y, labels, weights)

        risks, kls = self._left_out_risks_and_kls(tasks, batch["is_support"])
        loss = risks.mean()
        if self._adds_one_shot_loss:
            loss = loss + self._one_shot_loss(tasks)
        return Gradients([loss], None, report=lambda: [risks, kls])

    def _left_out_risks_and_kls(self, tasks: _Tasks, is_support: Tensor) -> tuple[Tensor, Tensor]:
        """Each task's mean loss when a row is predicted from the other support rows, and its KL.

        The KL is only reported, and leaves out the covariance's part.
        """
        settings = self._ridge_settings()
        labels = tasks.labels * is_support[..., None]  # (tasks, rows, classes)
        counts = labels.sum(dim=1, keepdim=True)  # (tasks, 1, classes)
        extra_ridge, _ = few_shot_terms(counts)
        task_ridges = settings.ridge + extra_ridge[..., 0]  # (tasks, 1)
        support_ridges = task_ridges / tasks.weights.where(is_support, 1)
        ridges = torch.where(is_support, support_ridges, _IGNORING_RIDGE)  # (tasks, rows)

        # With A = inv(gram + diag(ridges)), the regression without row i predicts it with the mean
        # labels[i] - (A @ labels)[i] / A[i, i], and the variance 1 / A[i, i] - ridges[i].
        gram = tasks.coordinates @ tasks.coordinates.mT  # (tasks, rows, rows)
        inverse = invert(gram + torch.diag_embed(ridges))
        duals = inverse @ labels  # (tasks, rows, classes)
        diagonal = inverse.diagonal(dim1=1, dim2=2)
        variances = (1 / diagonal - ridges).clamp(min=0)
        _, gains = few_shot_terms(counts, counts - labels)  # the row itself is not counted
        means = gains * (labels - duals / diagonal[..., None])
        logits = settings.scale * means * (1 + settings.averaging * variances[..., None]).rsqrt()

        weights = tasks.weights
        if not self.learner.family.targets.are_shared:
            # A task's own classes are only those of its other support rows. A row of any other
            # class cannot be predicted, and is not scored.
            is_available = counts > labels  # (tasks, rows, classes)
            logits = logits.masked_fill(~is_available, _ABSENT_LOGIT)
            weights = weights * is_available.gather(2, tasks.y[..., None])[..., 0]
        losses = cross_entropy(logits.mT, tasks.y, reduction="none")

        # |shift|² / 2, for shift = duals.T @ coordinates.
        kls = (duals * (gram @ duals)).sum(dim=(1, 2)) / 2
        risks = (losses * weights).sum(dim=1) / weights.sum(dim=1).clamp(min=_TINY)
        return risks, kls

    def _one_shot_loss(self, tasks: _Tasks) -> Tensor:
        """The mean loss of classifying each row by the nearest of one example from each class.

        This draws a class's features together. A regression can undo features in which a class's
        rows lie far apart, but one row cannot.
        """
        labels, y = tasks.labels, tasks.y
        n_tasks, _, n_classes = labels.shape
        # The examples of set k are the k-th rows of the classes.
        turns = torch.arange(1, _N_ONE_SHOT_SETS + 1, device=y.device).view(-1, 1, 1, 1)
        example_labels = labels * (labels.cumsum(dim=1) == turns)  # (sets, tasks, rows, classes)
        examples = example_labels.mT @ tasks.coordinates  # (sets, tasks, classes, coordinates)
        has_example = example_labels.sum(dim=2) > 0  # (sets, tasks, classes)
        # A row is scored if its class has an example, and it is not that example.
        scored_labels = labels * has_example[:, :, None] - example_labels
        weights = tasks.weights * scored_labels.sum(dim=3)  # (sets, tasks, rows)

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
        losses = cross_entropy(logits.movedim(3, 1), y.expand_as(weights), reduction="none")
        return (losses * weights).sum() / weights.sum().clamp(min=_TINY)

    def _current_learner(self) -> LastLayerLearner:
        learner = super()._current_learner()
        settings = self._ridge_settings()
        link = OneHot(settings.scale.item(), settings.averaging.item())
        # Under a squared loss, the KL coefficient is the ridge.
        return replace(learner.with_kl_coefficient(settings.ridge.item()), ridge_link=link)
