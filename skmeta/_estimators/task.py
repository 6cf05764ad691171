"""The estimator for one task, whatever its kind of target."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from skmeta._certificates import late_labels
from skmeta._certificates.options import CERTIFY_CONSTRAINTS
from skmeta._certificates.record import Certificate, noted, voided, warn_if_vacuous
from skmeta._certificates.screening import TestRows, screen_test_rows
from skmeta._certificates.seen.own_rows import Matches, OwnRows
from skmeta._certificates.seen.rows import Offered, with_raw
from skmeta._certificates.seen.training_rows import TrainingRows
from skmeta._certificates.single_task import Adapted, adapt_tasks
from skmeta._certificates.unseen_rows import unseen_rows_certificate
from skmeta._compose.callers import surroundings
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
    all_or_nothing,
    unless_auto,
)
from skmeta._estimators.diagnostics import in_tasks, warn_of_poor_adaptations, warn_of_targets
from skmeta._estimators.preprocessing import cells_around, refuse_without_steps
from skmeta._estimators.prior import MetaPrior
from skmeta._estimators.validation import check_training_tasks
from skmeta._families.base import Family
from skmeta._learners.settings import DEFAULT_KL_WEIGHT, AdaptSettings
from skmeta._network.encoding import each_row_once
from skmeta._runtime.device import resolve_device
from skmeta._runtime.seeds import Stream, derive, root_seed
from skmeta._runtime.sklearn_private import validate_params
from skmeta._runtime.workers import Runtime
from skmeta._training.untrained import from_scratch
from skmeta.bounds import Bound
from skmeta.bounds._base import DELTA
from skmeta.bounds._names import check_bound
from skmeta.losses import Loss

_USE_TEST_ROWS = (
    "Call certify(X, y) on rows that nothing has seen, or freeze a transformer that was "
    "fitted on other rows."
)
_OTHER_SETTINGS = (
    "this prior adapts with other settings than those that were certified. Call "
    "skmeta.certify(prior, fresh_tasks)."
)
_FROM_SCRATCH = (
    "this prior was learned from no tasks. The model that it belongs to has its own certificate."
)


class BaseTaskModel(BaseNetworkEstimator):
    prior: MetaPrior | FrozenEstimator | None
    kl_weight: float | None
    random_state: int | np.random.RandomState | None
    certificate_: Certificate
    _own_rows: OwnRows | None = None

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
            given = self._given_prior()
            # From scratch, only the noise is estimated before the network's size is known.
            device = resolve_device("cpu" if self.device == "auto" else self.device)
            tasks = {None: (X, y)} if y is not None else as_tasks(X)
            if list(tasks) != [None]:
                raise ValueError(
                    "This is a list of tasks; fit it with PACBayesMetaClassifier or "
                    "PACBayesMetaRegressor."
                )
            outside = surroundings(self)
            raw = cells_around(outside, tasks)
            if given is None:
                rows, family = check_training_tasks(self, tasks, self._family_kind)
                offered = Offered(with_raw(rows, raw), [None])
                self._adopt(self._broad_prior(offered, self._weighted(family, None), device))
            else:
                refuse_without_steps(given, self)
                self._adopt(self._with_own_settings(given))
                offered = self._check_tasks(tasks, raw, allow_empty=True)
            prior = replace(self.prior_, _behind=tuple(name for name, _ in outside.steps))
            rows, seen = offered.rows, given._training_rows if given else None
            runtime = Runtime(self._fitted_device(len(rows.y)))
            claim = self._claim(n_candidates=outside.n_candidates)
            claim, notes = late_labels.as_errors(claim, self._late_labels(rows))
            [adapted] = adapt_tasks(self._learner, offered, seen, claim, runtime)
            self._set_adapted(prior, adapted, rows.X, tasks[None][1])
            warn_of_targets(self._learner.family, rows, in_tasks(tasks, rows))
            warn_of_poor_adaptations(
                self._learner, rows, [adapted.certificate], prior._feature_names, runtime
            )
            self.certificate_ = noted(self.certificate_, notes + outside.notes)
            if reason := outside.reason(_USE_TEST_ROWS) or self._scaled_on_bound_rows(rows):
                self.certificate_ = voided(self.certificate_, reason)
            if len(rows.y) and not outside.is_trial:
                warn_if_vacuous(self.certificate_)
        return self

    def _late_labels(self, rows: Rows) -> np.ndarray:
        """The classes that come only from the rows that certify. A given prior has its own."""
        if self.prior is not None:
            return np.zeros(0, dtype=int)
        settings = self._learner.settings
        [n_prior_rows] = settings.n_prior_rows(rows.sizes)
        if n_prior_rows:
            earlier = rows.y[settings.row_order(rows)[:n_prior_rows]]
        else:
            earlier = late_labels.recurring_labels(rows.y, units=np.arange(len(rows.y)))
        return late_labels.late_labels(self._learner.family, earlier)

    def _scaled_on_bound_rows(self, rows: Rows) -> str | None:
        if self.prior is not None or self._learner.settings.n_prior_rows(rows.sizes)[0]:
            return None
        text = "scaled using the very rows that would certify. Give prior_fraction some rows"
        if self._family.are_numbers:
            return f"the target was {text}."
        return f"the features were {text}, or set standardize=False." if self.standardize else None

    def _given_prior(self) -> MetaPrior | None:
        prior = self.prior
        if isinstance(prior, FrozenEstimator):
            check_is_fitted(prior)
            prior = getattr(prior, "_current_prior", getattr(prior, "prior_", prior))
        if prior is not None and not isinstance(prior, MetaPrior):
            raise ValueError(
                "prior must be a MetaPrior, such as a meta-learner's prior_ or what extract_prior "
                f"gives, or a FrozenEstimator of a meta-learner; "
                f"got a {type(prior).__name__}."
            )
        return prior

    def _default_bound(self) -> Bound | None:
        prior = self._given_prior()
        return None if prior is None else prior._learner.settings.bound

    def _override(self, settings: AdaptSettings) -> AdaptSettings:
        names = ("delta", "kl_weight", "prior_fraction", "max_iter")
        changes = {n: unless_auto(getattr(self, n)) for n in names if getattr(self, n) is not None}
        if self.bound is not None:
            changes["bound"] = check_bound(self.bound)
        if self.random_state is not None:
            changes["seed"] = root_seed(self.random_state)
        return replace(settings, **changes)

    def _with_own_settings(self, prior: MetaPrior) -> MetaPrior:
        of_network = "module", "hidden_layer_sizes", "standardize", *self._module_params()
        self._refuse_unused("a prior has its own network", *of_network)
        learner = prior._learner
        if learner.family.are_numbers != self._family_kind.are_numbers:
            right = "PACBayesRegressor" if learner.family.are_numbers else "PACBayesClassifier"
            raise ValueError(f"This prior was learned for another kind of target. Use {right}.")
        self._check_family(learner.family)
        settings, family = self._override(learner.settings), self._weighted(learner.family, None)
        if repr(settings) != repr(learner.settings) or family is not learner.family:
            prior = prior._uncertified(_OTHER_SETTINGS)
        learner = replace(learner, settings=settings, family=family)
        defaults = replace(prior._defaults, delta=self.delta or prior._defaults.delta)
        return replace(prior, _learner=learner, _defaults=defaults)

    def _broad_prior(self, offered: Offered, family: Family, device: torch.device) -> MetaPrior:
        defaults = AdaptSettings(
            bound=check_bound(None),
            delta=DEFAULT_DELTA,
            kl_weight=DEFAULT_KL_WEIGHT,
            prior_fraction=DEFAULT_PRIOR_FRACTION,
            max_iter=None,
            batch_size=DEFAULT_BATCH_SIZE,
            seed=root_seed(None),
        )
        specs = partial(self._specs, family, settings := self._override(defaults))
        learner = from_scratch(offered.rows, settings, specs, device, self.kl_weight is None)
        seen = TrainingRows.of(offered) if self.standardize or family.are_numbers else None
        prior = MetaPrior(learner, getattr(self, "feature_names_in_", None), seen)
        return prior._uncertified(_FROM_SCRATCH)

    def _set_adapted(self, prior: MetaPrior, adapted: Adapted, X: np.ndarray, y: Any) -> Self:
        self._adopt(prior)
        if not self._family.are_shared:
            self._own_family = self._family.of_task(y, X)
            self._describe_family()
        self._fixed, self._gibbs, self.certificate_, self._own_rows = adapted
        self.n_iter_ = int(self._learner.n_steps(np.array([len(X)]))[0]) if len(X) else 0
        return self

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
        rows, seed = self._check_rows(X), derive(root_seed(random_state), Stream.PREDICTION)
        encoded = self._learner.predict_randomized(
            self._gibbs, rows, self._fitted_device(len(rows)), seed
        )
        return self._family.decode(encoded)

    @validate_params(CERTIFY_CONSTRAINTS, prefer_skip_nested_validation=False)
    def certify(
        self, X: Any, y: Any = None, *, delta: float | None = None, loss: Loss | str | None = None
    ) -> Certificate:
        """Bound the loss of `predict`, from rows of this task that `fit` did not see.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...), or an (X, y) pair
            The test rows. Any that the model or its prior may have seen can only raise the bound.
        y : array-like of shape (n_rows,), default=None
            Their labels. One that the model lacks counts as an error.
        delta : float in (0, 1), default=None
            The certificate fails with at most this probability. None is the estimator's.
        loss : str or skmeta.losses.Loss, default=None
            What to bound: "error" (the default), "balanced_error", "false_negative_rate",
            "false_positive_rate", "false_discovery_rate", or a loss object. A regressor takes
            objects, and its default is `skmeta.losses.AbsoluteError`.

        Returns
        -------
        Certificate
        """
        self._check_use()
        X, y = as_task(X, y)
        test, predicted = self._test_rows(X, y), self.predict(X)
        return unseen_rows_certificate(self._family, self._claim(delta, loss), test, predicted)

    def _test_rows(self, X: Any, y: Any, raw: np.ndarray | None = None) -> TestRows:
        offered = self._check_tasks({None: (X, y)}, raw, certifying=True)
        n_support = np.array(self.certificate_.n_support[:1])
        own = Matches(np.zeros(len(offered.rows.y), dtype=bool), can_tell=not n_support[0])
        own = self._own_rows.find(offered) if self._own_rows else own
        # Without a learned prior, all that the prior has seen is among the adapted rows.
        seen = None if self.prior is None else self.prior_._training_rows
        return screen_test_rows(offered, seen, own, n_support)

    def to_module(self, *, preprocessed: bool = False) -> torch.nn.Module:
        """Export the network behind `predict`, scaling included.

        Parameters
        ----------
        preprocessed : bool, default=False
            A prior's transformers cannot go into a module. If it has any, pass True for a module
            that takes their output.

        Returns
        -------
        skmeta.nn.ExportedNetwork
            A new module on the CPU. The softmax of its output on raw rows is `predict_proba`.
            For a regressor, its one output is `predict`.
        """
        check_is_fitted(self)
        if self.prior_._front and not preprocessed:
            raise ValueError(
                "The prior has transformers in front of its network, which a module cannot hold. "
                "Call to_module(preprocessed=True), and give it the output of those transformers."
            )
        return self._learner.export(self._fixed, self._output_order)
