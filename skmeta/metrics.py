"""Scorers for searches and cross-validation over tasks."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import get_scorer
from sklearn.utils.metadata_routing import MetadataRequest

from skmeta._certificates.options import CERTIFY_CONSTRAINTS, CertifyOptions
from skmeta._data import splits
from skmeta._data.forms import as_tasks, take
from skmeta._data.rows import split
from skmeta._estimators.base import COUNT
from skmeta._estimators.unwrap import Unwrapped, unwrap
from skmeta._prior.preprocessing import Incoming
from skmeta._runtime.caches import caching_embeddings
from skmeta._runtime.sklearn_private import validate_params, with_labels
from skmeta._runtime.warn import warn
from skmeta.bounds import Bound
from skmeta.bounds._names import check_bound
from skmeta.losses import Loss

__all__ = ["make_bound_scorer", "make_task_scorer"]

_MODELS_AT_ONCE = 2**25  # in weights


class _Scorer(ABC):
    """Takes a task list, or a long table whose `groups` it asks metadata routing for.

    A scorer is saved as a call of the function that made it. Files of format 1 name the classes.
    """

    def __call__(self, estimator: Any, X: Any, y: Any = None, groups: Any = None) -> float:
        tasks = as_tasks(X, y, groups)
        if list(tasks) == [None]:
            warn(
                "The scorer got a table without groups, and treats it as one task. Search over "
                "a task list (see skmeta.split_tasks), or let groups through with metadata "
                "routing: sklearn.set_config(enable_metadata_routing=True)."
            )
        with caching_embeddings():
            unwrapped = unwrap(estimator)
            return self._score(unwrapped, unwrapped.transform(tasks))

    @abstractmethod
    def _score(self, model: Unwrapped, incoming: Incoming) -> float: ...

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="groups", alias=True)
        return request

    def _accept_sample_weight(self) -> bool:  # scikit-learn asks this of each of several scorers
        return False


@dataclass(frozen=True)
class _TaskScorer(_Scorer):
    scoring: str | Callable | None
    n_support: float
    n_repeats: int
    random_state: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(make_task_scorer, **vars(self)), ()

    def _score(self, model: Unwrapped, incoming: Incoming) -> float:
        tasks, is_regressor = incoming.tasks, model.engine.family.targets.are_numbers
        names, raw, sizes = (
            list(tasks),
            list(tasks.values()),
            model.check(Incoming(tasks)).rows.sizes,
        )
        chosen, n_support = (
            each.repeat(self.n_repeats) for each in splits.scorable(names, sizes, self.n_support)
        )
        places = split(sizes[chosen], n_support, np.random.default_rng(self.random_state))
        counts = n_support, sizes[chosen] - n_support
        parts = (np.split(each, np.cumsum(n)[:-1]) for each, n in zip(places, counts, strict=True))
        episodes = list(zip(chosen.tolist(), *parts, strict=True))
        scoring = self.scoring or ("r2" if is_regressor else "accuracy")
        scorer = get_scorer(scoring)

        scores: dict[Any, list[float]] = {names[task]: [] for task, _, _ in episodes}
        step = max(1, _MODELS_AT_ONCE // len(model.prior.mean))
        for part in (episodes[start : start + step] for start in range(0, len(episodes), step)):
            models = model.adapt(
                Incoming(dict(enumerate(take(raw[i], rows) for i, rows, _ in part)))
            )
            for adapted, (task, _, query) in zip(models, part, strict=True):
                X, y = take(raw[task], query)
                y = adapted._family.targets.check(y, query)
                if not np.isnan(score := _apply(with_labels(scorer, adapted), adapted, X, y)):
                    scores[names[task]].append(score)
        undefined = np.array([not values for values in scores.values()])
        lacking = "the rows" if is_regressor else "a class"
        why = f"lacks {lacking} that {scoring!r} needs among its query rows"
        splits.report_skipped(list(scores), undefined, why)
        return float(np.mean([np.mean(values) for values in scores.values() if values]))


def _apply(scorer: Callable, model: Any, X: Any, y: np.ndarray) -> float:
    with warnings.catch_warnings():
        # Such splits are skipped, and counted in a single warning.
        warnings.filterwarnings(
            "ignore", r"Only one class is present|R\^2 score is not", UndefinedMetricWarning
        )
        return float(scorer(model, X, y))


@dataclass(frozen=True)
class _BoundScorer(_Scorer):
    method: str
    bound: Bound | None
    n_support: float | None
    loss: Loss | str | None = None
    split: str = "random"
    quantile: float | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(make_bound_scorer, **vars(self)), ()

    def _score(self, model: Unwrapped, incoming: Incoming) -> float:
        return -model.certify(incoming, CertifyOptions(**vars(self))).value


@validate_params(
    {
        "scoring": [str, callable, None],
        "n_support": splits.N_SUPPORT,
        "n_repeats": [COUNT],
        "random_state": ["random_state"],
    },
    prefer_skip_nested_validation=True,
)
def make_task_scorer(
    scoring: str | Callable | None = None,
    *,
    n_support: float = 0.5,
    n_repeats: int = 1,
    random_state: int | np.random.RandomState | None = 0,
) -> Callable[..., float]:
    """Make a scorer that adapts on some rows of each task and scores the others.

    Scores are averaged over tasks. A task that is too small, or on which the metric is
    undefined, is skipped with a warning.

    Parameters
    ----------
    scoring : str or callable, default=None
        Any scikit-learn scorer, by name or as made by `sklearn.metrics.make_scorer`. None is
        "accuracy", or "r2" for a regressor.
    n_support : int or float, default=0.5
        Count or share of each task's rows to adapt on.
    n_repeats : int, default=1
        Random splits of each task.
    random_state : int, RandomState or None, default=0
        Seeds the splits. An integer gives every candidate in a search the same ones.

    Returns
    -------
    callable
        ``scorer(estimator, tasks)`` or ``scorer(estimator, X, y, groups=groups)``.

    Examples
    --------
    >>> from skmeta import PACBayesMetaClassifier
    >>> from skmeta.datasets import make_linear_tasks
    >>> from skmeta.metrics import make_task_scorer
    >>> tasks = make_linear_tasks(20, random_state=0)
    >>> meta = PACBayesMetaClassifier(adapt_layers="last", max_iter=50, random_state=0)
    >>> meta = meta.fit(tasks[:10])
    >>> make_task_scorer("roc_auc", n_support=10)(meta, tasks[10:]) > 0.8
    True
    """
    get_scorer(scoring)  # an unknown name should fail here, not as NaN inside a search
    return _TaskScorer(scoring, n_support, n_repeats, random_state)


@validate_params(CERTIFY_CONSTRAINTS, prefer_skip_nested_validation=False)
def make_bound_scorer(
    *,
    method: str = "bound",
    bound: Bound | str | None = None,
    n_support: float | None = None,
    loss: Loss | str | None = None,
    split: str = "random",
    quantile: float | None = None,
) -> Callable[..., float]:
    """Make a scorer that is minus the certificate on the validation tasks.

    The best score of a search is not itself a certificate, because it was picked for
    being low. Afterwards, call `skmeta.certify` on fresh tasks.

    Parameters
    ----------
    method, bound, n_support, loss, split, quantile
        As in `PACBayesMetaClassifier.certify`.

    Returns
    -------
    callable
        ``scorer(estimator, tasks)`` or ``scorer(estimator, X, y, groups=groups)``.

    Examples
    --------
    >>> from skmeta import PACBayesMetaClassifier
    >>> from skmeta.datasets import make_linear_tasks
    >>> from skmeta.metrics import make_bound_scorer
    >>> tasks = make_linear_tasks(50, random_state=0)
    >>> meta = PACBayesMetaClassifier(adapt_layers="last", max_iter=50, random_state=0)
    >>> meta = meta.fit(tasks[:10])
    >>> make_bound_scorer(method="holdout")(meta, tasks[10:]) > -0.3
    True
    """
    strategy = None if bound is None else check_bound(bound)
    scorer = _BoundScorer(method, strategy, n_support, loss, split, quantile)
    CertifyOptions(**vars(scorer))  # a bad combination should fail here, not inside a search
    return scorer
