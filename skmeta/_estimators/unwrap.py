"""Finding the prior inside whatever a user has fitted: a meta-learner, a pipeline or a search.

The public functions, the scorers, the plots and the grouped estimators all reach a meta-learner's
prior through `unwrap`, and through nothing else.
"""

from typing import Any, NamedTuple

from sklearn.utils.validation import check_is_fitted

from skmeta._certificates.options import CertifyOptions
from skmeta._certificates.record import Certificate
from skmeta._certificates.seen.rows import CheckedTasks
from skmeta._compose.steps import Steps
from skmeta._compose.walk import walk
from skmeta._estimators.adapted import MetaPrior, adapted_models
from skmeta._estimators.meta import BaseMetaLearner
from skmeta._prior.placement import Placement
from skmeta._prior.preprocessing import Incoming, Tasks, through_steps
from skmeta._prior.prior import Prior
from skmeta.bounds import Bound


class Unwrapped(NamedTuple):
    """A fitted meta-learner or a bare prior, and the fitted transformers in front of it."""

    steps: Steps
    model: BaseMetaLearner | MetaPrior

    @property
    def prior(self) -> MetaPrior:
        """The prior, with the meta-learner's `delta` and `certificate_bound` as they are now."""
        return self.model if isinstance(self.model, MetaPrior) else self.model._current_prior

    @property
    def engine(self) -> Prior:
        return self.prior._engine

    @property
    def placement(self) -> Placement:
        """Where the meta-learner's parameters have its work run."""
        return Placement() if isinstance(self.model, MetaPrior) else self.model._placement

    @property
    def named_bound(self) -> Bound | None:
        """The `bound` that the user gave a meta-learner, unless they chose another to certify."""
        model = self.model
        if isinstance(model, MetaPrior) or model.bound is None:
            return None
        return model.bound_ if model.certificate_bound == "auto" else None

    @property
    def name(self) -> str:
        """What error messages call it."""
        return type(self.model).__name__

    def refuse_without_steps(self, estimator: Any = None) -> None:
        """Refuse a prior that was fitted behind transformers, if it has none in front now."""
        if not self.steps:
            self.engine.refuse_without_steps(estimator)

    def transform(self, tasks: Tasks) -> Incoming:
        """Run raw tasks through the steps. The methods below take the result."""
        self.refuse_without_steps()
        return through_steps(self.steps, tasks)

    def check(self, incoming: Incoming, *, certifying: bool = False) -> CheckedTasks:
        return self.engine.check_tasks(incoming, owner=self.name, certifying=certifying)

    def adapt(self, incoming: Incoming) -> list[Any]:
        """A fitted model for each task. The models take the output of the steps."""
        return adapted_models(self.prior, incoming, placement=self.placement, owner=self.name)

    def certify(self, incoming: Incoming, options: CertifyOptions) -> Certificate:
        return self.engine.certify(self.check(incoming, certifying=True), options, self.placement)


def unwrap(estimator: Any) -> Unwrapped:
    """Open the pipelines, searches and `FrozenEstimator`s around a fitted meta-learner or prior."""
    part = walk(estimator)[0]
    # A wrapper that sets a threshold or calibrates would be lost, so it is refused too.
    if part.is_wrapped or not isinstance(part.model, BaseMetaLearner | MetaPrior):
        unexpected = estimator if part.is_wrapped else part.model
        raise TypeError(
            "Expected a PACBayesMetaClassifier or PACBayesMetaRegressor, a pipeline or search that "
            f"ends in one, or a MetaPrior; got a {type(unexpected).__name__}."
        )
    if isinstance(part.model, BaseMetaLearner):
        check_is_fitted(part.model)
    return Unwrapped(part.steps, part.model)
