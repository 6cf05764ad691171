"""The public functions that adapt, certify and extract a prior through pipelines and searches.

scikit-learn's wrappers pass on only the methods that they know, so `pipeline.adapt` does not exist.
These functions find the model inside, and run the wrappers' transformers themselves.
"""

from dataclasses import replace
from functools import reduce
from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from skmeta._certificates.options import CERTIFY_CONSTRAINTS, CertifyOptions
from skmeta._certificates.record import Certificate, noted
from skmeta._certificates.screening import TestRows
from skmeta._certificates.unseen_rows import unseen_rows_certificate
from skmeta._compose.mixing import why_void
from skmeta._compose.steps import transform
from skmeta._compose.walk import Part, walk
from skmeta._data.forms import as_task, as_tasks, in_form_of, no_tasks
from skmeta._estimators.adapted import MetaPrior
from skmeta._estimators.task import BaseTaskModel
from skmeta._estimators.unwrap import unwrap
from skmeta._prior.preprocessing import Tasks, cells_before, copies_of, stage_of
from skmeta._runtime.sklearn_private import validate_params
from skmeta.bounds import Bound
from skmeta.losses import Loss


def extract_prior(fitted: Any) -> MetaPrior:
    """Get a prior that takes raw rows, and needs nothing else to adapt or to be certified.

    Parameters
    ----------
    fitted : estimator
        A fitted meta-learner, or a pipeline or search that ends in one.

    Returns
    -------
    MetaPrior
        The prior includes copies of the pipeline's transformers, and the meta-learner's
        `certificate_` and `holdout_certificate_`. If the transformers or a search have seen the
        held-out tasks, the prior treats those tasks as seen in training too.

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
    unwrapped = unwrap(fitted)
    unwrapped.refuse_without_steps()
    if unwrapped.model is fitted:
        return unwrapped.prior
    engine = unwrapped.engine
    if unwrapped.steps:
        engine = replace(engine, stages=(stage_of(unwrapped.steps), *engine.stages))
    engine = replace(engine, missing_steps=())
    return MetaPrior(engine.with_assumptions(_assumptions(fitted)))


def _assumptions(estimator: Any) -> tuple[str, ...]:
    """What a certificate must assume of the wrappers, whose rows the model inside never got."""
    return tuple(dict.fromkeys(walk(estimator)[0].assumptions()))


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
        If there is no pipeline, the result is the adapted model alone.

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
    [model] = _adapt(estimator, {None: as_task(X, y)})
    return model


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


def _adapt(estimator: Any, tasks: Tasks) -> list[Any]:
    unwrapped = unwrap(estimator)
    models = unwrapped.adapt(unwrapped.transform(tasks))
    wrappers = walk(estimator)[0].around
    if not any(isinstance(wrapper, Pipeline) for wrapper in wrappers):
        return models
    frozen_steps = [(name, FrozenEstimator(step)) for name, step in copies_of(unwrapped.steps)]
    return [Pipeline([*frozen_steps, (type(model).__name__.lower(), model)]) for model in models]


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
        A fitted meta-learner, a pipeline or search that ends in one, or a prior. You can also pass
        an adapted model or a grouped model, alone or inside a pipeline, a search, or one of
        scikit-learn's wrappers that set a threshold or calibrate. The certificate then covers the
        `predict` of the whole estimator.
    tasks : list of (X, y), or array-like
        Fresh tasks, with raw rows. For an adapted or a grouped model, pass test rows, or an (X, y)
        pair of them.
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
    options = CertifyOptions(
        method=method,
        bound=bound,
        n_support=n_support,
        delta=delta,
        loss=loss,
        split=split,
        quantile=quantile,
    )
    parts = walk(estimator)
    named_tasks = as_tasks(tasks, y)
    # An adapted model and a grouped estimator both have `_test_rows`, `_claim` and `_family`.
    if hasattr(parts[0].model, "_test_rows"):
        certificate = _certify_on_test_rows(estimator, parts, named_tasks, options)
    else:
        unwrapped = unwrap(estimator)
        certificate = unwrapped.certify(unwrapped.transform(named_tasks), options)
    return noted(certificate, _assumptions(estimator))


def _certify_on_test_rows(
    estimator: Any, parts: list[Part], tasks: Tasks, options: CertifyOptions
) -> Certificate:
    """Certify the `predict` of all that lies around an adapted or a grouped model.

    There are several `parts` if `estimator` is a calibrated ensemble of such models.
    """
    if list(tasks) != [None]:
        raise ValueError(
            "A list of tasks cannot certify an adapted or a grouped model. Pass test rows as X and "
            "y, as in skmeta.certify(model, X, y)."
        )
    model = parts[0].model
    misplaced = options.names_of_cross_task_arguments()
    if misplaced and isinstance(model, BaseTaskModel):
        raise ValueError(
            f"{misplaced[0]} is for a meta-learner, but this is an adapted model. Leave "
            f"{misplaced[0]} out."
        )
    if misplaced:
        raise ValueError(
            f"skmeta.certify does not take {misplaced[0]} for a grouped model. Call the grouped "
            "model's own certify method instead."
        )

    X, _ = tasks[None]
    test = reduce(TestRows.merge, (_test_rows_of(part, tasks) for part in parts))
    claim = model._claim(options.delta, options.loss)
    certificate = unseen_rows_certificate(
        model._family, claim, test, predicted=estimator.predict(X)
    )
    return replace(certificate, _model_certifies_gain=hasattr(estimator, "certify_gain"))


def _test_rows_of(part: Part, tasks: Tasks) -> TestRows:
    """The test rows as one model gets them, with those marked that it may have seen."""
    X, y = tasks[None]
    steps = part.steps
    if not steps and isinstance(part.model, BaseTaskModel):
        part.model._check_direct_call()
    test = part.model._test_rows(transform(steps, X), y, raw_cells=cells_before(steps, tasks))
    return test._replace(obstacle=why_void(steps, [X]) or test.obstacle)
