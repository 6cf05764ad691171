"""Meta-training for tasks with classes of their own, validated on classes that it has not seen.

Such tasks are often episodes from one pool of classes, so a validation task holds the very classes
that were trained on. `FewShotTrainer` therefore keeps some *validation classes* out of the first
steps, and scores the head on episodes of them (see `unseen_classes`). That sets the scale of the
logits. The head is class-symmetric: a ridge regression on one-hot labels (see `symmetric_head`).

With the default network, the fixed predictor is a logistic regression on the same coordinates (see
`softmax_fit`). That network also has a *plain solution*: a head on the row's own features, with
no hidden layer. Training starts from it, and goes back to it unless the validation classes show
that the trained head is clearly better.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from skmeta._data.rows import Rows
from skmeta._families.links import OneHot
from skmeta._learners.gaussians import WeightPrior
from skmeta._learners.last_layer import unseen_classes
from skmeta._learners.last_layer.head import Head
from skmeta._learners.last_layer.learner import LastLayerLearner
from skmeta._learners.last_layer.symmetric_head import SymmetricTrainer
from skmeta._learners.last_layer.unseen_classes import Score
from skmeta._learners.rows import combined
from skmeta._learners.settings import TrainSettings
from skmeta._learners.trainer import VALIDATE_AT, Build
from skmeta._runtime.device import to_device, to_numpy
from skmeta._runtime.hashing import hash_rows
from skmeta._runtime.workers import Runtime
from skmeta.nn import SkipMLP

# The fraction of the classes that are validation classes.
_VALIDATION_FRACTION = 0.2
# Fewer validation classes cannot show that training beats the plain solution.
_MIN_CLASSES_TO_COMPARE = 4
# The trained head must beat it by so many standard errors, over the validation classes.
_STANDARD_ERRORS_TO_WIN = 2
# The ridge and the `narrowing` of the plain solution's Gibbs predictor. Both are low, as half of
# the coordinates' squared norm is the constant's, which tells no classes apart.
_PLAIN_RIDGE = 0.05
_PLAIN_NARROWING = 0.06
# The weight of a row's loss against the penalty in a logistic regression, which scikit-learn calls
# C. Coordinates have a norm of 1, and on embeddings and pixels 100 and 300 were equally accurate.
_LOGISTIC_C = 100.0
# Where the hidden features' standard deviations start, beside those of the row's own features.
_INITIAL_HIDDEN_STD = 0.2
# Rows count as wide if n_features² is at least this many times the number of distinct rows. For
# embeddings of 384 numbers, that holds up to about 4,500 rows.
_WIDE_PAIRS_PER_ROW = 33
# Scoring passes so many rows through the network at once, which bounds its memory.
_ROWS_PER_BLOCK = 128


class _PlainSolution(NamedTuple):
    head: Head
    score: Score


class FewShotTrainer(SymmetricTrainer):
    """Trains a class-symmetric head for classes that only new tasks will bring."""

    def __init__(
        self, build: Build, tasks: Rows, settings: TrainSettings, runtime: Runtime
    ) -> None:
        super().__init__(build, tasks, settings, runtime)
        has_default_network = isinstance(self.network.trainable[-1], SkipMLP)
        # Another network's features are all trained for the ridge regression, so it keeps that.
        self._predicts_by_softmax = has_default_network
        # On wide rows the one-shot loss doubles the time of a fit, and it gained nothing on
        # embeddings of texts: the default network can learn their training classes by heart.
        self._adds_one_shot_loss = not (has_default_network and self._has_wide_rows())

        if settings.unseen_labels is None:
            class_of_row = unseen_classes.classes_across_tasks(tasks)
            fraction = _VALIDATION_FRACTION
        else:
            # A tuned encoder makes its own training classes look far easier than new ones will be.
            assert tasks.label is not None
            class_of_row = tasks.label
            fraction = 1.0
        # For each validation class, the indices of some of its rows.
        self._validation_classes = unseen_classes.sample_of_classes(
            tasks, class_of_row, fraction, self._rng, among=settings.unseen_labels
        )
        self._awaits_validation = len(self._validation_classes) >= 2
        self._trained_score: Score | None = None
        self._plain: _PlainSolution | None = None  # None if there is none, or training beat it
        self._row_weights_after_validation = self._row_weights
        if self._awaits_validation:
            if has_default_network:
                self._start_from_plain_solution(class_of_row)
            self._hold_back_validation_classes(class_of_row)

    def _has_wide_rows(self) -> bool:
        # Episodes reuse one pool of rows, so only the distinct rows count.
        n_distinct_rows = len(np.unique(hash_rows(to_numpy(self.rows.X))))
        n_features = self.rows.X[0].numel()
        return n_features**2 >= _WIDE_PAIRS_PER_ROW * n_distinct_rows

    def _hold_back_validation_classes(self, class_of_row: np.ndarray) -> None:
        """Give the validation classes' rows the weight 0, unless they are half of all or more."""
        first_rows = [indices[0] for indices in self._validation_classes]
        is_held_back = np.isin(class_of_row, class_of_row[first_rows])
        if 2 * is_held_back.sum() < len(class_of_row):
            self._row_weights = combined(self._row_weights, ~is_held_back)

    def _start_from_plain_solution(self, class_of_row: np.ndarray) -> None:
        """Choose the best plain head, and start the prior at it."""
        # A plain head has trained on no class, so any class new to the encoder can score it.
        classes = unseen_classes.sample_of_classes(
            self.tasks, class_of_row, 1.0, self._rng, among=self.settings.unseen_labels
        )
        solutions = [
            _PlainSolution(head, self._score(head, classes)) for head in self._plain_heads(classes)
        ]
        self._plain = min(solutions, key=lambda solution: solution.score.losses.sum())
        plain_std = self._plain.head.prior.std
        std = plain_std / plain_std.norm()
        hidden_std = _INITIAL_HIDDEN_STD / len(std) ** 0.5
        self.hyper.start_from(std.where(std > 0, hidden_std))

    def _plain_heads(self, classes: list[np.ndarray]) -> list[Head]:
        """Heads that see only the row's features: standardised, and in their given proportions."""
        n_features = self.rows.X[0].numel()
        proportions = [np.ones(n_features)]
        # Multiplying by the scales undoes standardising, unless frozen layers come in between.
        scales = self.learner.network.scaling.scale
        if scales.size == n_features > 1 and not self.network.encoder.state_dict():
            proportions.append(np.nan_to_num(scales.ravel(), posinf=0))

        prior = self.hyper.head().prior
        features = self._features(classes)[:, -1 - n_features : -1]
        mean_squares = to_numpy(features.square().mean(dim=0))
        heads = []
        for feature_stds in proportions:
            # The last layer's inputs are the hidden features, the row's own, and the constant.
            std = np.zeros(len(prior.std), dtype=np.float32)
            std[-1 - n_features : -1] = feature_stds / (np.linalg.norm(feature_stds) or 1)
            # The constant is as long as a typical row. Scaling coordinates to a norm of 1 then
            # keeps most of what a row's length says, and the regression has an intercept.
            std[-1] = np.sqrt(mean_squares @ std[-1 - n_features : -1] ** 2) or 1
            plain = WeightPrior(prior.mean, to_device(std, prior.std.device), 0 * prior.factors)
            heads.append(Head(plain))
        return heads

    @torch.no_grad()
    def _features(self, classes: list[np.ndarray]) -> torch.Tensor:
        """The last layer's inputs for `classes`, each of which is given by its rows' indices."""
        X = self.rows.X[to_device(np.concatenate(classes), self.network.device)]
        return torch.cat([self.hyper.features(block) for block in X.split(_ROWS_PER_BLOCK)])

    @torch.no_grad()
    def _score(self, head: Head, classes: list[np.ndarray]) -> Score:
        """Score a head's fixed predictor on episodes of `classes`."""
        if self._predicts_by_softmax:
            query_latents = partial(unseen_classes.softmax_latents, weight=_LOGISTIC_C)
        else:
            ridge = self._ridge_settings().ridge.item()
            query_latents = partial(unseen_classes.ridge_latents, ridge=ridge)
        return unseen_classes.score_on_episodes(
            coordinates=to_numpy(head.coordinates(self._features(classes))).astype(float),
            class_sizes=np.array([len(indices) for indices in classes]),
            query_latents=query_latents,
            matches_accuracy=self._predicts_by_softmax,
            seed=self.learner.settings.seed,
        )

    def _validate_on_classes(self) -> None:
        """Score the trained head, drop the plain one if that is worse, and train on all classes."""
        self._set_batch_norm_mode(training=False)
        self._awaits_validation = False
        self._row_weights = self._row_weights_after_validation

        classes = self._validation_classes
        self._trained_score = self._score(self.hyper.head(), classes)
        if self._plain and len(classes) >= _MIN_CLASSES_TO_COMPARE:
            plain_score = self._score(self._plain.head, classes)
            improvements = plain_score.losses - self._trained_score.losses
            standard_error = improvements.std(ddof=1) / len(classes) ** 0.5
            if improvements.mean() > _STANDARD_ERRORS_TO_WIN * standard_error:
                self._plain = None

    def _take_steps(self, n_steps: int, pace: float) -> None:
        if self._awaits_validation and self.n_steps >= VALIDATE_AT * self.size.n_steps:
            self._validate_on_classes()
        super()._take_steps(n_steps, pace)

    def finish(self, draw_seed: int | None) -> tuple[LastLayerLearner, float | None]:
        if self._awaits_validation:
            self._validate_on_classes()
        return super().finish(draw_seed)

    @property
    def unpaid(self) -> str | None:
        """Never None, as the hyper-KL does not cover the choices made on validation classes."""
        return (
            super().unpaid
            or "the last layer's settings were chosen on the tasks that would certify"
        )

    def _current_learner(self) -> LastLayerLearner:
        learner = super()._current_learner()
        score = self._trained_score
        if self._plain:
            learner = learner.with_kl_coefficient(_PLAIN_RIDGE)
            learner = replace(
                learner, prior=self._plain.head.prior.stored(), narrowing=_PLAIN_NARROWING
            )
            score = self._plain.score
        if score is None:
            return learner
        link = OneHot(score.scale, calibrates=True)
        if self._predicts_by_softmax:
            # The solver divides the rows' weights by the KL coefficient.
            link = replace(link, softmax_weight=_LOGISTIC_C * learner.kl_coefficient)
        return replace(learner, ridge_link=link)
