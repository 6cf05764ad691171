"""Meta-training for a head with mean 0, to which it does not matter what a class is called."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from skmeta._families.links import OneHot, few_shot_terms
from skmeta._learners.last_layer.cholesky import invert
from skmeta._learners.last_layer.learner import LastLayerLearner
from skmeta._learners.last_layer.trainer import Batch, Gradients, LastLayerTrainer

_FIRST_RIDGE, _FIRST_SCALE, _FIRST_AVERAGING = 0.1, 15.0, 5.0
_FEWEST_KEPT = 0.15  # of a task's rows, as support in a step
_IGNORED = 1e3  # a ridge so large that its row teaches nothing
_ONE_SHOT_SETS = 3
_NEVER, _TINY = -1e4, 1e-12


class SymmetricTrainer(LastLayerTrainer):
    """It learns from predicting rows by other rows of their task, which has a closed form."""

    _ridge_link = OneHot(_FIRST_SCALE, _FIRST_AVERAGING)
    _adds_one_shot_loss = True

    def _settings(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The ridge, the link's scale and averaging, and the scale of the one-shot loss."""
        ridge, scale, averaging, sharpness = self.hyper.link_settings.exp()
        return (
            _FIRST_RIDGE * ridge,
            _FIRST_SCALE * scale,
            _FIRST_AVERAGING * averaging,
            _FIRST_SCALE * sharpness,
        )

    def _draw(self) -> dict[str, np.ndarray]:
        """Half of the tasks keep only some rows as support, so that few rows are provided for."""
        batch = super()._draw()
        weights = batch["weights"]
        part = self._rng.uniform(0, 2, (len(weights), 1)).clip(min=_FEWEST_KEPT)
        return batch | {"kept": (self._rng.random(weights.shape) < part) & (weights > 0)}

    def _slopes(self, batch: Batch) -> Gradients:
        (features, y), weights = self._rows_of(batch), batch["weights"]
        coordinates = self.hyper.head().coordinates(features)
        labels = (
            one_hot(y, self.learner.family.targets.n_classes) * (weights > 0)[..., None].float()
        )
        risks, kls = self._left_out_terms(coordinates, y, labels, weights, batch["kept"])
        loss = risks.mean()
        if self._adds_one_shot_loss:
            loss = loss + self._one_shot_loss(coordinates, y, labels, weights)
        return Gradients([loss], None, lambda: [risks, kls])

    def _left_out_terms(
        self, coordinates: Tensor, y: Tensor, labels: Tensor, weights: Tensor, kept: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The loss on each row of the ridge regression on other `kept` rows, and the KL."""
        ridge, scale, averaging, _ = self._settings()
        labels = labels * kept[..., None]
        counts = labels.sum(1, keepdim=True)
        extra = few_shot_terms(counts)[0]
        ridges = torch.where(kept, (ridge + extra[..., 0]) / weights.where(kept, 1), _IGNORED)
        gram = coordinates @ coordinates.mT
        inverse = invert(gram + torch.diag_embed(ridges))
        duals, precisions = inverse @ labels, inverse.diagonal(dim1=1, dim2=2)
        variances = (1 / precisions - ridges).clamp(min=0)
        gains = few_shot_terms(counts, counts - labels)[1]
        means = gains * (labels - duals / precisions[..., None])
        logits, counted = scale * means * (1 + averaging * variances[..., None]).rsqrt(), weights
        if not self.learner.family.targets.are_shared:
            # A task's own classes are only those that its support rows hold.
            available = counts > labels
            logits = logits.masked_fill(~available, _NEVER)
            counted = weights * available.gather(2, y[..., None])[..., 0]
        losses = cross_entropy(logits.mT, y, reduction="none")
        kls = (duals * (gram @ duals)).sum((1, 2)) / 2
        return (losses * counted).sum(1) / counted.sum(1).clamp(min=_TINY), kls

    def _one_shot_loss(
        self, coordinates: Tensor, y: Tensor, labels: Tensor, weights: Tensor
    ) -> Tensor:
        """The loss of going by the nearest of one row from each class.

        A regression can undo features in which a class is spread out, but one row cannot.
        """
        n_tasks, _, n_classes = labels.shape
        turns = torch.arange(1, _ONE_SHOT_SETS + 1, device=y.device).view(-1, 1, 1, 1)
        shown = labels * (labels.cumsum(1) == turns)  # (sets, tasks, rows, classes)
        examples, available = shown.mT @ coordinates, shown.sum(2) > 0
        counted = weights * (labels * available[:, :, None] - shown).sum(3)
        scaled = self._settings()[3] * coordinates
        if self.learner.family.targets.are_shared:
            logits = scaled @ examples.mT
        else:
            # Other tasks' classes serve as further wrong answers. A broadcast product would copy
            # all examples for each task, which einsum does not.
            y = y + n_classes * torch.arange(n_tasks, device=y.device)[:, None]
            logits = torch.einsum("trf,scf->strc", scaled, examples.flatten(1, 2))
            available = available.flatten(1)[:, None]
        logits = logits.masked_fill(~available[:, :, None], _NEVER)
        losses = cross_entropy(logits.movedim(3, 1), y.expand_as(counted), reduction="none")
        return (losses * counted).sum() / counted.sum().clamp(min=_TINY)

    def _current_learner(self) -> LastLayerLearner:
        learner = super()._current_learner()
        ridge, scale, averaging, _ = (setting.item() for setting in self._settings())
        kl_scale = learner.kl_scale * ridge / learner.kl_coefficient
        return replace(learner, ridge_link=OneHot(scale, averaging), kl_scale=kl_scale)
