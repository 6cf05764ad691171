"""The model for one task, whatever its kind of target.

It is what adapting a prior gives. `fit` takes the prior from its parameter, or without one makes a
broad prior from scratch. The public classes are in `adapted`.
"""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from skmeta._certificates import late_labels
from skmeta._certificates.options import CERTIFY_CONSTRAINTS, Claim
from skmeta._certificates.record import Certificate, noted, voided, warn_if_vacuous
from skmeta._certificates.screening import TestRows, screen_test_rows
from skmeta._certificates.seen.own_rows import Matches
from skmeta._certificates.seen.rows import CheckedTasks, with_raw
from skmeta._certificates.seen.suspects import Suspects
from skmeta._certificates.seen.training_rows import TrainingRows
from skmeta._certificates.single_task import Adapted, Guarantee, LazyGuarantee
from skmeta._certificates.unseen_rows import unseen_rows_certificate
from skmeta._compose import callers
from skmeta._data.forms import as_task, as_tasks
from skmeta._data.rows import Rows
from skmeta._estimators.base import (
    AUTO,
    COUNT,
    DEFAULT_BATCH_SIZE,
    DEFAULT_DELTA,
    DEFAULT_PRIOR_FRACTION,
    FRACTION,
    POSITIVE,
    BaseNetworkEstimator,
    HoldsEngine,
    all_or_nothing,
    unless_auto,
)
from skmeta._families.base import Family
from skmeta._families.categorical import Classes
from skmeta._learners.settings import DEFAULT_KL_WEIGHT, AdaptSettings
from skmeta._network.encoding import each_row_once
from skmeta._prior.checking import check_training_tasks, column_checker
from skmeta._prior.diagnostics import row_namer, warn_of_targets
from skmeta._prior.preprocessing import Incoming, cells_around
from skmeta._prior.prior import OTHER_SETTINGS, Prior
from skmeta._prior.records import RECORDS
from skmeta._runtime.seeds import Stream, derive, root_seed
from skmeta._runtime.sklearn_private import validate_params
from skmeta._saving.records import State
from skmeta._training.from_scratch import from_scratch
from skmeta._training.untrained import LearnerSpec
from skmeta.bounds import Bound
from skmeta.bounds._base import DELTA
from skmeta.bounds._names import check_bound
from skmeta.losses import Loss

_USE_TEST_ROWS = (
    "Call certify(X, y) on rows that were not used in any fitting, or fit the transformer on other "
    "rows and wrap it in FrozenEstimator."
)
_FROM_SCRATCH = (
    "this prior was learned from no tasks. Read certificate_ of the model that the prior came from."
)


class BaseTaskModel(BaseNetworkEstimator):
    """A prior, with the two predictors and the certificate that adapting it to one task gave."""

    prior: HoldsEngine | FrozenEstimator | None
    kl_weight: float | None
    random_state: int | np.random.RandomState | None

    _guarantee: LazyGuarantee

    _prior_class: ClassVar[Any]  # `MetaPrior`, which is defined beside the public models
    _parameter_constraints: ClassVar[dict] = BaseNetworkEstimator._parameter_constraints | {
        "delta": [DELTA, None],
        "kl_weight": [POSITIVE, None],
        "prior_fraction": [FRACTION, None],
        "max_iter": [COUNT, AUTO, None],
    }

    def fit(self, X: Any, y: Any) -> Self:
        """Adapt the prior to one task, and certify the result.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            The task's rows.
        y : array-like of shape (n_rows,)
            Their labels.

        Returns
        -------
        self
        """
        with all_or_nothing(self), each_row_once():
            given_prior = self._given_prior()
            tasks = as_tasks(X) if y is None else {None: (X, y)}
            if list(tasks) != [None]:
                raise ValueError(
                    "X is a list of tasks, but this estimator fits a single task. Use "
                    "PACBayesMetaClassifier or PACBayesMetaRegressor for a list of tasks."
                )
            surroundings = callers.surroundings(self)
            incoming = Incoming(tasks, raw_cells=cells_around(surroundings, tasks))
            if given_prior is None:
                prior, task = self._broad_prior(incoming)
            else:
                given_prior.refuse_without_steps(self)
                prior = self._with_own_settings(given_prior)
                task = prior.check_tasks(incoming, owner=type(self).__name__, allow_empty=True)

            adapted = self._adapt(prior, task, surroundings)
            step_names = tuple(name for name, _ in surroundings.steps)
            meta_prior = self._prior_class(replace(prior, missing_steps=step_names))
            _, targets = tasks[None]
            classes = prior.own_classes(task.rows.X, targets)
            self._set_adapted(meta_prior, adapted, own_classes=classes, n_rows=len(task.rows.y))
            warn_of_targets(prior.family, task.rows, row_namer(tasks, task.rows))
            if len(task.rows.y) and not surroundings.is_trial:
                warn_if_vacuous(self.certificate_)
        return self

    def _adapt(
        self, prior: Prior, task: CheckedTasks, surroundings: callers.Surroundings
    ) -> Adapted:
        """Adapt, with a certificate that allows for all that has seen the task's rows."""
        claim = prior.claim(n_candidates=surroundings.n_candidates)
        obstacle = surroundings.reason(_USE_TEST_ROWS)
        notes = surroundings.notes
        if self.prior is None:
            # A broad prior was made from these very rows, so it is no use to look for them in it.
            # What it took from the rows that certify is allowed for here.
            prior = replace(prior, training_rows=None)
            claim, of_labels = late_labels.as_errors(claim, _late_labels(prior, task.rows))
            notes = of_labels + notes
            obstacle = obstacle or self._scaled_on_certifying_rows(prior, task.rows)
        [adapted] = prior.adapt(task, self._placement, claim)
        guarantee = adapted.guarantee.get()
        certificate = noted(guarantee.certificate, notes)
        if obstacle:
            certificate = voided(certificate, obstacle)
        return Adapted(adapted.fixed, LazyGuarantee(guarantee._replace(certificate=certificate)))

    def _scaled_on_certifying_rows(self, prior: Prior, rows: Rows) -> str | None:
        """Why a broad prior cannot certify, if no row was set aside to scale it on."""
        [n_prior_rows] = prior.learner.settings.n_prior_rows(rows.sizes)
        if n_prior_rows:
            return None
        text = (
            "scaled using the very rows that would certify. Raise prior_fraction so that it sets "
            "some rows aside"
        )
        if prior.family.targets.are_numbers:
            return f"the target was {text}."
        if self.standardize:
            return f"the features were {text}, or set standardize=False."
        return None

    def _given_prior(self) -> Prior | None:
        """The engine of the parameter `prior`."""
        prior = self.prior
        if prior is None:
            return None
        if isinstance(prior, FrozenEstimator):
            check_is_fitted(prior)
            # A meta-learner's `delta` may have changed since its fit.
            prior = getattr(prior, "_current_prior", getattr(prior, "prior_", prior))
        if not isinstance(prior, self._prior_class):
            raise ValueError(
                "prior must be a MetaPrior, such as a meta-learner's prior_ or what extract_prior "
                f"gives, or a FrozenEstimator of a meta-learner; got a {type(prior).__name__}."
            )
        return prior._engine

    def _default_bound(self) -> Bound | None:
        prior = self._given_prior()
        return None if prior is None else prior.learner.settings.bound

    def _overridden(self, settings: AdaptSettings) -> AdaptSettings:
        """The settings, with each of this estimator's parameters that is not None in its place."""
        changes = {}
        for name in ("delta", "kl_weight", "prior_fraction", "max_iter"):
            if getattr(self, name) is not None:
                changes[name] = unless_auto(getattr(self, name))
        if self.bound is not None:
            changes["bound"] = check_bound(self.bound)
        if self.random_state is not None:
            changes["seed"] = root_seed(self.random_state)
        return replace(settings, **changes)

    def _with_own_settings(self, prior: Prior) -> Prior:
        """A given prior, as this estimator's parameters change it."""
        of_network = "module", "hidden_layer_sizes", "standardize", *self._module_params()
        self._refuse_unused(*of_network, because="a prior has its own network")
        learner = prior.learner
        if learner.family.targets.are_numbers != self._family_kind.target_kind.are_numbers:
            right = (
                "PACBayesRegressor" if learner.family.targets.are_numbers else "PACBayesClassifier"
            )
            raise ValueError(f"This prior was learned for another kind of target. Use {right}.")
        settings = self._overridden(learner.settings)
        family = self._for_one_task(learner.family)
        # Bounds have no equality of their own, so the settings are compared as text.
        if repr(settings) != repr(learner.settings) or family is not learner.family:
            prior = prior.uncertified(OTHER_SETTINGS)
        return replace(
            prior,
            learner=replace(learner, settings=settings, family=family),
            defaults=replace(prior.defaults, delta=self.delta or prior.defaults.delta),
        )

    def _broad_prior(self, incoming: Incoming) -> tuple[Prior, CheckedTasks]:
        """Check the task, and make a prior around the module's own weights for it."""
        checker = column_checker(type(self).__name__)
        rows, family = check_training_tasks(incoming.tasks, checker=checker, kind=self._family_kind)
        task = CheckedTasks(with_raw(rows, incoming.raw_cells), names=[None])
        settings = self._overridden(
            AdaptSettings(
                bound=check_bound(None),
                delta=DEFAULT_DELTA,
                kl_weight=DEFAULT_KL_WEIGHT,
                prior_fraction=DEFAULT_PRIOR_FRACTION,
                max_iter=None,
                batch_size=DEFAULT_BATCH_SIZE,
                seed=root_seed(None),
            )
        )

        def specs_for(prior_rows: Rows) -> list[LearnerSpec]:
            architecture = self._architecture()
            return [
                LearnerSpec(architecture, candidate.scaled(prior_rows), settings)
                for candidate in self._families_from_scratch(family, prior_rows)
            ]

        learner = from_scratch(
            task.rows,
            settings,
            specs_for,
            device=self._placement.before_network_is_known(),
            choose_kl_weight=self.kl_weight is None,
        )
        has_seen_rows = self.standardize or family.targets.are_numbers
        prior = Prior(
            learner=learner,
            feature_names=getattr(checker, "feature_names_in_", None),
            training_rows=TrainingRows.of(task) if has_seen_rows else None,
        )
        return prior.uncertified(_FROM_SCRATCH), task

    def _families_from_scratch(self, family: Family, prior_rows: Rows) -> list[Family]:
        """The families to choose among on the rows that move a broad prior."""
        if family.targets.are_numbers:
            return self._families_to_try(family, prior_rows)
        return [self._for_one_task(family)]

    def _set_adapted(
        self, prior: HoldsEngine, adapted: Adapted, *, own_classes: np.ndarray | None, n_rows: int
    ) -> Self:
        """Become the model that adapting `prior` to so many rows gave."""
        self._adopt(prior)
        if own_classes is not None:
            self._own_family = Classes(own_classes)
            self._describe_family()
        self._fixed = adapted.fixed
        self._guarantee = adapted.guarantee
        self.n_iter_ = int(self._learner.n_steps(np.array([n_rows]))[0]) if n_rows else 0
        return self

    def _to_state(self) -> State:
        state = super()._to_state()
        if "_guarantee" not in state:
            return state
        # A certificate that still waits holds the task's rows, which must never reach a file.
        gibbs, certificate, own_rows = state.pop("_guarantee").get()
        settled = {"_gibbs": gibbs, "certificate_": certificate, "_own_rows": own_rows}
        return state | RECORDS.to_state(settled)

    def _from_state(self, state: State) -> dict[str, Any]:
        attributes = super()._from_state(state)
        if "certificate_" in attributes:
            guarantee = Guarantee(
                gibbs=attributes.pop("_gibbs"),
                certificate=attributes.pop("certificate_"),
                own_rows=attributes.pop("_own_rows", None),  # the oldest files have none
            )
            attributes["_guarantee"] = LazyGuarantee(guarantee)
        return attributes

    @property
    def certificate_(self) -> Certificate:
        """A bound on the loss of `predict_randomized` on new rows of this task."""
        check_is_fitted(self)
        return self._guarantee.get().certificate

    @property
    def _gibbs(self) -> Any:
        """The predictor behind `predict_randomized`, as the learner stores it."""
        return self._guarantee.get().gibbs

    @property
    def certified_bound_(self) -> float:
        """The value of `certificate_`."""
        return self.certificate_.value

    def predict_randomized(
        self, X: Any, random_state: int | np.random.RandomState | None = None
    ) -> np.ndarray:
        """Predict with a fresh draw of the weights for each row, as `certificate_` assumes.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Rows like those seen in `fit`.
        random_state : int, RandomState or None, default=None
            Seeds the draws.

        Returns
        -------
        ndarray of shape (n_rows,)
            For a classifier, values from `classes_`.
        """
        rows = self._check_rows(X)
        seed = derive(root_seed(random_state), Stream.PREDICTION)
        device = self._placement.for_use(self._learner, n_rows=len(rows)).device
        encoded = self._learner.predict_randomized(self._gibbs, rows, device, seed)
        return self._family.targets.decode(encoded)

    @validate_params(CERTIFY_CONSTRAINTS, prefer_skip_nested_validation=False)
    def certify(
        self, X: Any, y: Any = None, *, delta: float | None = None, loss: Loss | str | None = None
    ) -> Certificate:
        """Bound the loss of `predict`, from rows of this task that `fit` did not see.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...), or an (X, y) pair
            The test rows. A row that the model or its prior may have seen can only raise the bound.
        y : array-like of shape (n_rows,), default=None
            Their labels. A label that the model lacks counts as an error.
        delta : float in (0, 1), default=None
            The certificate fails with at most this probability. None is the estimator's.
        loss : str or skmeta.losses.Loss, default=None
            What to bound: "error" (the default), "balanced_error", "false_negative_rate",
            "false_positive_rate", "false_discovery_rate", or a loss object. A regressor takes only
            loss objects, and its default is `skmeta.losses.AbsoluteError`.

        Returns
        -------
        Certificate
        """
        self._check_direct_call()
        X, y = as_task(X, y)
        test = self._test_rows(X, y)
        claim = self._claim(delta, loss)
        return unseen_rows_certificate(self._family, claim, test, predicted=self.predict(X))

    def _claim(self, delta: float | None, loss: Loss | str | None) -> Claim:
        return self._engine.claim(delta or self._delta, loss, family=self._family)

    def _test_rows(self, X: Any, y: Any, raw_cells: np.ndarray | None = None) -> TestRows:
        """Check test rows, and mark those that the model or its prior may have seen."""
        check_is_fitted(self)
        task = self._engine.check_tasks(
            Incoming({None: (X, y)}, raw_cells),
            owner=type(self).__name__,
            family=self._family,
            certifying=True,
        )
        n_support, _ = self.certificate_.n_support
        own_rows = self._guarantee.get().own_rows
        if own_rows is None:
            adapted_on = Matches.none(len(task.rows.y), can_tell=n_support == 0)
        else:
            adapted_on = own_rows.find(task)
        # A broad prior has seen nothing but the rows that the model was adapted on.
        training_rows = None if self.prior is None else self._engine.training_rows
        suspects = Suspects(task, training_rows, adapted_on=adapted_on)
        return screen_test_rows(suspects, n_support=np.array([n_support]))

    def to_module(self, *, preprocessed: bool = False) -> torch.nn.Module:
        """Export the network behind `predict`, scaling included.

        Parameters
        ----------
        preprocessed : bool, default=False
            A prior's transformers cannot go into a module. If the prior has any, pass True to get a
            module that takes their output.

        Returns
        -------
        skmeta.nn.ExportedNetwork
            A new module on the CPU. The softmax of its output on raw rows is `predict_proba`.
            For a regressor, its one output is `predict`.
        """
        check_is_fitted(self)
        if self._engine.stages and not preprocessed:
            raise ValueError(
                "The prior includes scikit-learn transformers, which a torch module cannot hold. "
                "Call to_module(preprocessed=True), and give the module the output of those "
                "transformers."
            )
        return self._learner.export(self._fixed, self._output_order)


def _late_labels(broad_prior: Prior, rows: Rows) -> np.ndarray:
    """The classes that a broad prior has only from the rows that certify."""
    settings = broad_prior.learner.settings
    [n_prior_rows] = settings.n_prior_rows(rows.sizes)
    if n_prior_rows:
        earlier_targets = rows.y[settings.row_order(rows)[:n_prior_rows]]
    else:
        earlier_targets = late_labels.recurring_labels(rows.y, units=np.arange(len(rows.y)))
    return late_labels.late_labels(broad_prior.family, earlier_targets)
