"""Meta-training for tasks with classes of their own, validated on classes that it has not seen."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from skmeta._families.links import OneHot
from skmeta._learners.gaussians import WeightPrior
from skmeta._learners.last_layer import unseen_classes
from skmeta._learners.last_layer.features import Head
from skmeta._learners.last_layer.learner import LastLayerLearner
from skmeta._learners.last_layer.symmetric_head import SymmetricTrainer
from skmeta._learners.last_layer.unseen_classes import Verdict
from skmeta._learners.trainer import VALIDATE_AT
from skmeta._runtime.device import to_device, to_numpy
from skmeta._runtime.hashing import hash_rows
from skmeta.nn import SkipMLP

_WAITING, _FEWEST_TO_COMPARE = 0.2, 4  # classes
_PLAIN_RIDGE = 0.15
# Rows are wide from so many pairs of features for each distinct row. For embeddings of 384
# numbers, that is up to about 4,500 rows.
_WIDE_PAIRS_PER_ROW = 33
_FIRST_HIDDEN = 0.2  # the standard deviation of the hidden features' weights, beside the row's own


class FewShotTrainer(SymmetricTrainer):
    """The default network starts from the plain solution: a regression on the row's own features.

    It is kept unless training does better on some classes that wait for their turn.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        # On wide rows the one-shot loss doubles the time of a fit, and gains nothing on new
        # classes: the default network has weights enough to learn the training classes by heart.
        self._adds_one_shot_loss = not self._has_default_network_on_wide_rows()
        classes = unseen_classes.classes_across_tasks(self.tasks)
        self._waiting = unseen_classes.sample_of_classes(self.tasks, classes, _WAITING, self._rng)
        self._verdict: Verdict | None = None
        self._plain: tuple[Head, Verdict] | None = None
        self._all_weights, self._is_validated = self._row_weights, len(self._waiting) < 2
        if self._is_validated:
            return
        if isinstance(self.network.trainable[-1], SkipMLP):
            everyone = unseen_classes.sample_of_classes(self.tasks, classes, 1, self._rng)
            plain = [(head, self._judge(head, everyone)) for head in self._plain_heads()]
            self._plain = min(plain, key=lambda each: each[1].losses.sum())
            std = self._plain[0].prior.std / self._plain[0].prior.std.norm()
            self.hyper.start_from(std.where(std > 0, _FIRST_HIDDEN / len(std) ** 0.5))
        is_waiting = np.isin(classes, classes[[rows[0] for rows in self._waiting]])
        if 2 * is_waiting.sum() < len(classes):
            self._row_weights = ~is_waiting

    def _has_default_network_on_wide_rows(self) -> bool:
        if not isinstance(self.network.trainable[-1], SkipMLP):
            return False
        # Episodes reuse one pool of rows, so only the distinct rows count.
        n_distinct_rows = len(np.unique(hash_rows(to_numpy(self.rows.X))))
        return self.rows.X[0].numel() ** 2 >= _WIDE_PAIRS_PER_ROW * n_distinct_rows

    def _plain_heads(self) -> list[Head]:
        """On the row's features as they are standardised, and in the proportions that they had."""
        prior, n_own = self.hyper.head().prior, self.rows.X[0].numel()
        scales, found = self.learner.network.scaling.scale, [np.ones(n_own)]
        if scales.size == n_own > 1 and not self.network.encoder.state_dict():
            found.append(np.nan_to_num(scales.ravel(), posinf=0))
        heads = []
        for own in found:
            std = np.zeros(len(prior.std), dtype=np.float32)
            std[-1 - n_own : -1], std[-1] = own / (np.linalg.norm(own) or 1), 1e-3
            heads.append(
                Head(WeightPrior(prior.mean, to_device(std, prior.std.device), 0 * prior.factors))
            )
        return heads

    @torch.no_grad()
    def _judge(self, head: Head, classes: list[np.ndarray], is_plain: bool = True) -> Verdict:
        X = self.rows.X[to_device(np.concatenate(classes), self.network.device)]
        features = torch.cat([self.hyper.features(block) for block in X.split(128)])
        coordinates = to_numpy(head.coordinates(features)).astype(float)
        sizes = np.array([len(rows) for rows in classes])
        ridge = _PLAIN_RIDGE if is_plain else self._settings()[0].item()
        return unseen_classes.judge(coordinates, sizes, ridge, self.learner.settings.seed)

    def _validate(self) -> None:
        for layer in self.fresh_norms:
            layer.eval()
        self._is_validated, self._row_weights = True, self._all_weights
        self._verdict = self._judge(self.hyper.head(), self._waiting, is_plain=False)
        if self._plain and len(self._waiting) >= _FEWEST_TO_COMPARE:
            gains = self._judge(self._plain[0], self._waiting).losses - self._verdict.losses
            if gains.mean() > 0:
                self._plain = None

    def _take_steps(self, n_steps: int, pace: float) -> None:
        if not self._is_validated and self.n_steps >= VALIDATE_AT * self.size.n_steps:
            self._validate()
        super()._take_steps(n_steps, pace)

    def finish(self, draw_seed: int | None) -> tuple[LastLayerLearner, float | None]:
        if not self._is_validated:
            self._validate()
        return super().finish(draw_seed)

    @property
    def unpaid(self) -> str | None:
        return (
            super().unpaid
            or "the last layer's settings were chosen on the tasks that would certify"
        )

    def _current_learner(self) -> LastLayerLearner:
        learner, verdict = super()._current_learner(), self._verdict
        if self._plain:
            (head, verdict), kl_scale = (
                self._plain,
                learner.kl_scale * _PLAIN_RIDGE / learner.kl_coefficient,
            )
            learner = replace(learner, prior=head.prior.stored(), kl_scale=kl_scale)
        if verdict is None:
            return learner
        return replace(learner, ridge_link=OneHot(verdict.scale, calibrates=True))
