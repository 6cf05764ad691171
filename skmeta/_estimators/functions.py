"""Adapting and certifying through pipelines and searches."""

from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from skmeta._certificates.options import CERTIFY_CONSTRAINTS, CertifyOptions
from skmeta._certificates.record import Certificate, noted
from skmeta._certificates.screening import TestRows
from skmeta._certificates.unseen_rows import unseen_rows_certificate
from skmeta._compose.mixing import why_void
from skmeta._compose.steps import Steps, transform
from skmeta._compose.taskwise import transform_each
from skmeta._compose.walk import Part, walk
from skmeta._data.forms import RawTask, as_task, as_tasks, in_form_of, is_empty, no_tasks
from skmeta._estimators.classifiers import PACBayesMetaClassifier
from skmeta._estimators.meta import BaseMetaLearner
from skmeta._estimators.preprocessing import cells_before, copies_of, refuse_without_steps, stage_of
from skmeta._estimators.prior import MetaPrior
from skmeta._estimators.regressors import PACBayesMetaRegressor
from skmeta._estimators.task import BaseTaskModel
from skmeta._runtime.sklearn_private import validate_params
from skmeta.bounds import Bound
from skmeta.losses import Loss


class Transformed(NamedTuple):
    """A meta-learner, tasks as it would get them, their raw rows, and why none may count."""

    meta: BaseMetaLearner
    tasks: dict[Any, RawTask]
    raw: np.ndarray | None
    obstacle: str | None

    def certify(self, options: CertifyOptions) -> Certificate:
        offered = self.meta._check_tasks(self.tasks, self.raw, certifying=True)
        offered = replace(offered, obstacle=self.obstacle or offered.obstacle)
        return self.meta._certify(offered, options)


def meta_learner_of(prior: MetaPrior) -> BaseMetaLearner:
    """One that adapts and certifies as the prior's own did. It has no record of that fit."""
    if (family := prior._learner.family).are_numbers:
        return PACBayesMetaRegressor()._serving(prior)
    return PACBayesMetaClassifier(shared_classes=family.are_shared)._serving(prior)


def unwrap(estimator: Any) -> tuple[Steps, BaseMetaLearner]:
    """The fitted transformers in front of the meta-learner, and the meta-learner."""
    part = walk(estimator)[0]
    meta = meta_learner_of(part.model) if isinstance(part.model, MetaPrior) else part.model
    if part.is_wrapped or not isinstance(meta, BaseMetaLearner):
        found = estimator if part.is_wrapped else meta
        raise TypeError(
            "Expected a PACBayesMetaClassifier or PACBayesMetaRegressor, a pipeline or search that "
            f"ends in one, or a MetaPrior; got a {type(found).__name__}."
        )
    check_is_fitted(meta)
    return part.steps, meta


def _unwrap_for_use(estimator: Any) -> tuple[Steps, BaseMetaLearner]:
    steps, meta = unwrap(estimator)
    if not steps:
        refuse_without_steps(meta.prior_)
    return steps, meta


def extract_prior(fitted: Any) -> MetaPrior:
    """Get a prior that takes raw rows, and needs nothing else to adapt or to be certified.

    Parameters
    ----------
    fitted : estimator
        A fitted meta-learner, or a pipeline or search that ends in one.

    Returns
    -------
    MetaPrior
        It carries copies of the transformers that were in front. If they, or a search,
        have seen the tasks that the meta-learner held out, it knows those too. It also carries
        the meta-learner's `certificate_` and `holdout_certificate_`.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import StandardScaler
    >>> from skmeta import PACBayesMetaClassifier, TaskWise, extract_prior
    >>> from skmeta.datasets import make_linear_tasks
    >>> *tasks, (X, y) = make_linear_tasks(21, random_state=0)
    >>> meta = PACBayesMetaClassifier(adapt_layers="last", max_iter=20)
    >>> prior = extract_prior(make_pipeline(TaskWise(StandardScaler()), meta).fit(tasks))
    >>> prior.adapt(X, y).predict(X).shape
    (40,)
    """
    steps, meta = _unwrap_for_use(fitted)
    prior = meta._current_prior
    if meta is fitted:
        return prior
    front = (stage_of(steps), *prior._front) if steps else prior._front
    return replace(prior, _front=front, _behind=())._assuming(tuple(walk(fitted)[0].assumptions()))


def transformed(estimator: Any, tasks: dict[Any, RawTask]) -> Transformed:
    steps, meta = _unwrap_for_use(estimator)
    raw, obstacle = cells_before(steps, tasks), why_void(steps, (X for X, _ in tasks.values()))
    return Transformed(meta, transform_each(steps, tasks), raw, obstacle)


def adapt(estimator: Any, X: Any, y: Any = None) -> Any:
    """Adapt to a new task through a pipeline or a search.

    Parameters
    ----------
    estimator : estimator or MetaPrior
        A fitted meta-learner, a pipeline or search that ends in one, or a prior.
    X : array-like of shape (n_rows, ...), or an (X, y) pair
        The new task's raw rows.
    y : array-like of shape (n_rows,), default=None
        Their labels.

    Returns
    -------
    Pipeline, PACBayesClassifier or PACBayesRegressor
        The frozen transformers followed by the adapted model, which is ``result[-1]``.
        If there is no pipeline, just the model.

    Examples
    --------
    >>> from sklearn.decomposition import PCA
    >>> from sklearn.pipeline import make_pipeline
    >>> from skmeta import PACBayesMetaClassifier, TaskWise, adapt
    >>> from skmeta.datasets import make_linear_tasks
    >>> *tasks, (X, y) = make_linear_tasks(9, random_state=0)
    >>> pipe = make_pipeline(TaskWise(PCA(3)), PACBayesMetaClassifier(max_iter=20)).fit(tasks)
    >>> adapt(pipe, X, y).predict(X).shape
    (40,)
    """
    return _adapt(estimator, {None: as_task(X, y)})[0]


def adapt_many(estimator: Any, tasks: Any) -> Any:
    """Adapt to many new tasks through a pipeline or a search, much faster than one by one.

    Parameters
    ----------
    estimator : estimator or MetaPrior
        A fitted meta-learner, a pipeline or search that ends in one, or a prior.
    tasks : list or dict of (X, y)
        The new tasks, with raw rows.

    Returns
    -------
    list or dict
        What `adapt` would give for each task, up to rounding. A dict of tasks gives a dict with
        the same keys. The models share one copy of the transformers.

    Examples
    --------
    >>> from skmeta import PACBayesMetaClassifier, adapt_many
    >>> from skmeta.datasets import make_linear_tasks
    >>> *tasks, north, south = make_linear_tasks(10, random_state=0)
    >>> meta = PACBayesMetaClassifier(adapt_layers="last", max_iter=20).fit(tasks)
    >>> list(adapt_many(meta, {"north": north, "south": south}))
    ['north', 'south']
    """
    return in_form_of(tasks, _adapt(estimator, {} if no_tasks(tasks) else as_tasks(tasks)))


def _adapt(estimator: Any, tasks: dict[Any, RawTask]) -> list[Any]:
    with_rows = {name: task for name, task in tasks.items() if not is_empty(*task)}
    meta, ready, raw, obstacle = transformed(estimator, with_rows)
    models, [part] = meta._adapt(tasks | ready, raw, obstacle) if tasks else [], walk(estimator)
    if not any(isinstance(each, Pipeline) for each in part.around):
        return models
    frozen = [(name, FrozenEstimator(step)) for name, step in copies_of(part.steps)]
    return [Pipeline([*frozen, (type(model).__name__.lower(), model)]) for model in models]


@validate_params(CERTIFY_CONSTRAINTS, prefer_skip_nested_validation=False)
def certify(
    estimator: Any,
    tasks: Any,
    y: Any = None,
    *,
    method: str = "bound",
    bound: Bound | str | None = None,
    n_support: float | None = None,
    delta: float | None = None,
    loss: Loss | str | None = None,
    split: str = "random",
    quantile: float | None = None,
) -> Certificate:
    """Certify a pipeline or a search, on data that none of its parts has seen.

    Parameters
    ----------
    estimator : estimator or MetaPrior
        A fitted meta-learner, a pipeline or search that ends in one, or a prior. Or an
        adapted model or a grouped estimator, which may be in a pipeline, a search, or
        scikit-learn's wrappers that set a threshold or calibrate. The certificate is then of the
        whole estimator's `predict`.
    tasks : list of (X, y), or array-like
        Fresh tasks, with raw rows. For an adapted model: test rows of its task, or an (X, y) pair.
    y : array-like of shape (n_rows,), default=None
        The labels of test rows.
    method, bound, n_support, delta, loss, split, quantile
        As in `PACBayesMetaClassifier.certify`. An adapted model takes only `delta` and `loss`.

    Returns
    -------
    Certificate

    Examples
    --------
    >>> from sklearn.model_selection import GridSearchCV
    >>> from skmeta import PACBayesMetaClassifier, certify
    >>> from skmeta.datasets import make_linear_tasks
    >>> meta = PACBayesMetaClassifier("fast_rate", adapt_layers="last", max_iter=50, random_state=0)
    >>> search = GridSearchCV(meta, {"bound__lam_task": [1, 4]}, cv=2)
    >>> search = search.fit(make_linear_tasks(10, random_state=0))
    >>> certify(search, make_linear_tasks(50, random_state=1), method="holdout").value < 0.3
    True
    """
    options = CertifyOptions(method, bound, n_support, delta, loss, split, quantile)
    parts = walk(estimator)
    if hasattr(parts[0].model, "_test_rows"):
        certificate = _certify_adapted(estimator, parts, as_tasks(tasks, y), options)
    else:
        certificate = transformed(estimator, as_tasks(tasks, y)).certify(options)
    return noted(certificate, tuple(dict.fromkeys(parts[0].assumptions())))


def _certify_adapted(
    estimator: Any, parts: list[Part], raw: dict[Any, RawTask], options: CertifyOptions
) -> Certificate:
    """An adapted or grouped model, with all that lies around it."""
    if list(raw) != [None]:
        raise ValueError("An adapted model is certified on rows of its own task: pass X and y.")
    (X, y), model, tests = raw[None], parts[0].model, []
    if names := options.only_about_tasks():
        if not isinstance(model, BaseTaskModel):
            raise ValueError(f"For {names[0]}, call the grouped estimator's own certify.")
        raise ValueError(f"{names[0]} is for a meta-learner. For an adapted model, leave it out.")
    for part in parts:
        if not (steps := part.steps) and isinstance(part.model, BaseTaskModel):
            part.model._check_use()
        test = part.model._test_rows(transform(steps, X), y, cells_before(steps, raw))
        tests.append(test._replace(obstacle=why_void(steps, [X]) or test.obstacle))
    claim, test = model._claim(options.delta, options.loss), reduce(TestRows.merge, tests)
    return unseen_rows_certificate(model._family, claim, test, estimator.predict(X))
