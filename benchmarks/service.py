"""A grouped model in service: threads, a huge task, and each task's effects beside a mixed model.

python -m benchmarks.service
"""

import copy
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import gpboost
import numpy as np
import pandas as pd

from benchmarks.many_tasks import add_and_predict, make_table
from benchmarks.timing import seconds
from skmeta import GroupedClassifier, GroupedRegressor

N_CALLS = 10_000
N_ADDED = 600  # enough for the huge task's checkpoint to move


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


def huge_task(model: GroupedClassifier, *, has_times: bool) -> str:
    """Add single rows to a task of 200,000 rows and to a small one, and predict after each."""
    X, y = make_table(20_000)
    if has_times:
        X["time"] = 100 + np.arange(len(X))
    model = copy.copy(model).partial_fit(X[:-N_ADDED].assign(id=-1), y[:-N_ADDED])
    figures = []
    for task in (-1, 1):
        last_rows = X.assign(id=task)[-N_ADDED:]
        times = [
            seconds(partial(add_and_predict, model, last_rows.iloc[[row]], y[[row - N_ADDED]]))
            for row in range(N_ADDED)
        ]
        figures.append(f"{1e3 * np.median(times):.1f} ms (mean {1e3 * np.mean(times):.1f})")
    drift = "with" if model._model.prior.learner.drifts else "without"
    return (
        f"Adding a row and predicting, {drift} a drift: {figures[0]} for a task of {len(y):,} "
        f"rows, and {figures[1]} for a small one."
    )


def drifting_model() -> GroupedClassifier:
    X, _ = make_table(1000)
    X = X.assign(id=X["id"] % 200)
    X["time"] = X.groupby("id").cumcount()
    y = X["x0"] + 2 * np.sin(X["time"] / 5 + X["id"]) > 0
    return GroupedClassifier(groups="id", order_by="time", random_state=0).fit(X, y)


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
    print(huge_task(fitted, has_times=False), huge_task(drifting_model(), has_times=True), sep="\n")
    print(effects(), threads(fitted, *table), sep="\n")
