"""Refusing a search or a cross-validation whose scores would say nothing about adapting.

A meta-learner must be scored task by task, after adapting to some rows of each. scikit-learn's own
scorers do not adapt, and without metadata routing `groups` reaches only the splitter. Either would
quietly pick a wrong winner, so a meta-learner's `fit` calls `check_scoring` before it trains.
"""

import math
from collections.abc import Collection
from typing import Any

from sklearn import get_config

from skmeta._compose import callers
from skmeta._runtime.sklearn_private import MetricScorer, OwnScore, scorers_in

_ROUTE_GROUPS = (
    "groups reaches both fit and the scorer only with metadata routing. Call "
    "sklearn.set_config(enable_metadata_routing=True), or pass a list of tasks (see "
    "skmeta.split_tasks)."
)


def check_scoring(estimator: Any, task_names: Collection[Any], has_groups: bool) -> None:
    """Raise if a search or a cross-validation is fitting `estimator`, and would score it wrongly.

    `task_names` are the keys from `as_tasks`, and `has_groups` says whether `fit` got `groups`.
    """
    scoring = callers.scoring(estimator)
    if scoring is None:
        return
    is_one_table = list(task_names) == [None]  # `as_tasks` names a plain X and y None
    scorers = scorers_in(scoring.scorer)
    if not is_one_table and any(isinstance(scorer, MetricScorer) for scorer in scorers):
        raise ValueError(
            "The search's scoring is for plain rows, so on tasks it would fail, or score the prior "
            "without adapting. Wrap the metric, as in "
            'scoring=skmeta.metrics.make_task_scorer("accuracy"), or leave scoring out.'
        )
    if not get_config()["enable_metadata_routing"]:
        if is_one_table and scoring.may_have_groups:
            raise ValueError(f"fit would take the whole table for one task: {_ROUTE_GROUPS}")
        if has_groups and any(map(_needs_groups, scorers)):
            raise ValueError(f"The scorer would take the whole table for one task: {_ROUTE_GROUPS}")
    # A search sets its best score before it fits the winner, and NaN means that all scores failed.
    if math.isnan(scoring.best_score):
        raise ValueError(
            "The search could score no candidate, so its winner would just be the first. Make the "
            'scoring with skmeta.metrics.make_task_scorer, and set error_score="raise" to see what '
            "fails."
        )


def _needs_groups(scorer: Any) -> bool:
    """Return whether the scorer goes by tasks, as a meta-learner's own `score` does."""
    return isinstance(scorer, OwnScore) or type(scorer).__module__ == "skmeta.metrics"
