"""Adapting against learning from scratch and against pooling, where each of those is ideal.

python -m benchmarks.extremes
"""

import numpy as np

from benchmarks.results import remember
from benchmarks.table_baselines import BASELINES, draw_episodes
from benchmarks.tables import skmeta_method
from skmeta import PACBayesClassifier
from skmeta.datasets import make_linear_tasks

CASES = {"tasks share nothing": 1.0, "tasks are all alike": 0.0}


def _accuracies(spread: float) -> dict[str, list[float]]:
    options = {"n_features": 10, "spread": spread, "noise": 0.1}
    tasks = make_linear_tasks(50, 40, random_state=0, **options)
    new = make_linear_tasks(60, 520, random_state=1, **options)
    episodes = draw_episodes(new, np.random.default_rng(0))[::3]
    pooled = PACBayesClassifier(random_state=0).fit(*map(np.concatenate, zip(*tasks, strict=True)))
    answers = {
        "skmeta": skmeta_method(tasks, episodes, 2, layers="all"),
        "network from scratch": [
            PACBayesClassifier(random_state=0).fit(*e.support).predict_proba(e.query[0])
            for e in episodes
        ],
        "pooled network": [pooled.predict_proba(e.query[0]) for e in episodes],
        **{
            name: BASELINES[name](tasks, episodes, 2)
            for name in ("per-task logistic", "pooled logistic")
        },
    }
    return {
        name: [
            100 * np.mean(p.argmax(1) == e.query[1]) for p, e in zip(each, episodes, strict=True)
        ]
        for name, each in answers.items()
    }


if __name__ == "__main__":
    for case, value in CASES.items():
        print(case)
        results = remember(f"extremes-{value}", _accuracies, value)
        for method, scores in results.items():
            lead = np.subtract(results["skmeta"], scores)
            error = lead.std(ddof=1) / np.sqrt(len(lead))
            print(f"  {method}: {np.mean(scores):.1f} (lead {lead.mean():+.1f} ± {error:.1f})")
