"""A grouped model in service: threads, a huge task, and each task's effects beside a mixed model.

python -m benchmarks.service
"""

import copy
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import gpboost
import numpy as np
import pandas as pd

from benchmarks.many_tasks import make_table
from benchmarks.timing import seconds
from skmeta import GroupedClassifier, GroupedRegressor

N_CALLS = 10_000


def threads(model: GroupedClassifier, X: pd.DataFrame, y: np.ndarray) -> str:
    """Half of the calls add a row. One in a hundred forgets a task, and the others predict."""
    rows, together, in_turn = X.assign(id=X["id"] % 900), copy.copy(model), copy.copy(model)

    def call(each: GroupedClassifier, index: int) -> None:
        if index % 100 == 1:
            each.forget([900 + index // 100])
        elif index % 2:
            each.predict(rows[index : index + 1])
        else:
            each.partial_fit(rows[index : index + 1], y[index : index + 1])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(partial(call, together), range(N_CALLS)))
    for index in range(N_CALLS):
        call(in_turn, index)
    gap = np.abs(together.predict_proba(X) - in_turn.predict_proba(X)).max()
    return (
        f"Four threads against one, {N_CALLS:,} calls: probabilities differ by at most {gap:.0e}."
    )


def huge_task(model: GroupedClassifier) -> str:
    X, y = make_table(20_000)
    model = copy.copy(model).partial_fit(X.assign(id=-1), y)
    huge, small = (partial(model.predict, X[:1].assign(id=who)) for who in (-1, 1))
    first, times = seconds(huge), [1e3 * seconds(each, 201, 1) for each in (huge, small)]
    return (
        f"One row of a task of {len(y):,} rows: {times[0]:.2f} ms, and {first:.1f} s just after it "
        f"has changed. Of a task of 10: {times[1]:.2f} ms."
    )


def effects(n_tasks: int = 300, n_rows: int = 20) -> str:
    rng, who = np.random.default_rng(0), np.arange(n_tasks).repeat(n_rows)
    truth = rng.normal([0, -3, 1], [2, 1, 0.7], (n_tasks, 3))
    x = rng.normal(size=(len(who), 2))
    design = np.column_stack([np.ones(len(who)), x])
    y = (design * truth[who]).sum(1) + rng.normal(size=len(who))
    X = pd.DataFrame({"id": who, "a": x[:, 0], "b": x[:, 1]})
    ours = GroupedRegressor(groups="id", random_state=0).fit(X, y).task_effects(range(n_tasks))
    slopes = {"group_rand_coef_data": x, "ind_effect_group_rand_coef": [1, 1]}
    mixed = gpboost.GPModel(group_data=who, **slopes).fit(y=y, X=design)
    theirs = np.asarray(mixed.predict_training_data_random_effects())[::n_rows]
    found = (
        ", ".join(f"{np.corrcoef(a, b)[0, 1]:.3f}" for a, b in zip(each.T, truth.T, strict=True))
        for each in (ours[["level", "effect_a", "effect_b"]].to_numpy(), theirs)
    )
    return "Correlations with the true level and two slopes: {}. A mixed model: {}.".format(*found)


if __name__ == "__main__":
    table = make_table(1000)
    fitted = GroupedClassifier(groups="id", random_state=0).fit(*table)
    print(huge_task(fitted), effects(), threads(fitted, *table), sep="\n")
