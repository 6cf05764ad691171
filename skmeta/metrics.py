"""Scorers for searches and cross-validation over tasks.

scikit-learn's own scorers would judge a meta-learner by `predict`, which has not adapted to any
task. `make_task_scorer` adapts on some rows of each task first, and applies an ordinary metric to
the others. `make_bound_scorer` scores by the certificate. Pass either one as ``scoring=``.
"""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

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

# Adapted models are made in batches with at most this many weights in all, to bound the memory.
_WEIGHTS_AT_ONCE = 2**25


class _Scorer(ABC):
    """A scorer that takes a task list, or a long table with its `groups`.

    A subclass is a dataclass of the arguments of its ``make_...`` function. It is pickled as a call
    of that function, so that saved searches name nothing private.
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
    def _score(self, model: Unwrapped, incoming: Incoming) -> float:
        """Score `model` on tasks that have been through its pipeline's transformers."""

    def get_metadata_routing(self) -> MetadataRequest:
        """Ask scikit-learn's metadata routing for `groups`."""
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="groups", alias=True)
        return request

    def _accept_sample_weight(self) -> bool:  # scikit-learn asks this of each of several scorers
        return False


class _Episode(NamedTuple):
    """One split of one task, into the indices of the rows to adapt on and of those to score."""

    task: int  # its index among the tasks
    support: np.ndarray
    query: np.ndarray


@dataclass(frozen=True)
class _TaskScorer(_Scorer):
    """See `make_task_scorer`."""

    scoring: str | Callable | None
    n_support: float
    n_repeats: int
    random_state: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(make_task_scorer, **vars(self)), ()

    def _score(self, model: Unwrapped, incoming: Incoming) -> float:
        names = list(incoming.tasks)
        sizes = model.check(Incoming(incoming.tasks)).rows.sizes
        episodes = self._episodes(names, sizes)
        is_regressor = model.engine.family.targets.are_numbers
        default_scoring = "r2" if is_regressor else "accuracy"
        scoring = self.scoring or default_scoring

        scores = _episode_scores(model, list(incoming.tasks.values()), episodes, scoring=scoring)
        scores_by_task: dict[Any, list[float]] = {names[episode.task]: [] for episode in episodes}
        for episode, score in zip(episodes, scores, strict=True):
            if not np.isnan(score):
                scores_by_task[names[episode.task]].append(score)

        is_undefined = np.array([not task_scores for task_scores in scores_by_task.values()])
        lacking = "the rows" if is_regressor else "a class"
        why = f"lacks {lacking} that {scoring!r} needs among its query rows"
        splits.report_skipped(list(scores_by_task), is_undefined, why)
        means = [np.mean(task_scores) for task_scores in scores_by_task.values() if task_scores]
        return float(np.mean(means))

    def _episodes(self, names: list[Any], sizes: np.ndarray) -> list[_Episode]:
        """Split each task `n_repeats` times. One that is too small is left out, with a warning."""
        scorable = splits.scorable(names, sizes, self.n_support)
        tasks = scorable.indices.repeat(self.n_repeats)
        n_support = scorable.n_support.repeat(self.n_repeats)
        n_query = sizes[tasks] - n_support
        indices = split(sizes[tasks], n_support, np.random.default_rng(self.random_state))
        supports = np.split(indices.support, np.cumsum(n_support)[:-1])
        queries = np.split(indices.query, np.cumsum(n_query)[:-1])
        return list(map(_Episode, tasks.tolist(), supports, queries))


def _episode_scores(
    model: Unwrapped, tasks: list[Any], episodes: list[_Episode], *, scoring: str | Callable
) -> Iterator[float]:
    """Adapt on each episode's support rows, and score its query rows."""
    scorer = get_scorer(scoring)
    batch_size = max(1, _WEIGHTS_AT_ONCE // len(model.prior.mean))
    for start in range(0, len(episodes), batch_size):
        batch = episodes[start : start + batch_size]
        supports = [take(tasks[episode.task], episode.support) for episode in batch]
        adapted_models = model.adapt(Incoming(dict(enumerate(supports))))
        for adapted, episode in zip(adapted_models, batch, strict=True):
            X, y = take(tasks[episode.task], episode.query)
            y = adapted._family.targets.check(y, episode.query)
            # The query rows may lack a class, so the metric is told all of the model's labels.
            yield _score_or_nan(with_labels(scorer, adapted), adapted, X, y)


def _score_or_nan(scorer: Callable, model: Any, X: Any, y: np.ndarray) -> float:
    """Apply the scorer, which gives NaN where its metric is undefined."""
    with warnings.catch_warnings():
        # Such splits are skipped, and counted in a single warning.
        warnings.filterwarnings(
            "ignore", r"Only one class is present|R\^2 score is not", UndefinedMetricWarning
        )
        return float(scorer(model, X, y))


@dataclass(frozen=True)
class _BoundScorer(_Scorer):
    """See `make_bound_scorer`. The fields are those of `CertifyOptions`."""

    method: str
    bound: Bound | None
    n_support: float | None
    loss: Loss | str | None = None
    split: str = "random"
    quantile: float | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(make_bound_scorer, **vars(self)), ()

    def _score(self, model: Unwrapped, incoming: Incoming) -> float:
        options = CertifyOptions(**vars(self))
        if self.method == "bound" and self.bound is None:
            # "auto" replaces a very poor bound by a good one. Scored by its replacement, the worst
            # candidate would win a search.
            options = replace(options, bound=model.named_bound)
        return -model.certify(incoming, options).value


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
    being low. Report the winner's `certificate_`, which allows for the search.

    Parameters
    ----------
    method, n_support, loss, split, quantile
        As in `PACBayesMetaClassifier.certify`.
    bound : Bound or str, default=None
        The bound that scores every candidate. None takes each candidate's `certificate_bound`. If
        that is "auto" and the candidate names a `bound`, it takes that bound.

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
    >>> meta = meta.fit(tasks[:20])
    >>> make_bound_scorer(method="holdout")(meta, tasks[20:]) > -0.3
    True
    """
    strategy = None if bound is None else check_bound(bound)
    scorer = _BoundScorer(method, strategy, n_support, loss, split, quantile)
    CertifyOptions(**vars(scorer))  # a bad combination should fail here, not inside a search
    return scorer
