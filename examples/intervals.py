"""Regression: intervals narrow as a new task's rows arrive.

    python examples/intervals.py [picture.png]

It needs matplotlib.
"""

import sys

import numpy as np
from matplotlib import pyplot

from skmeta import PACBayesMetaRegressor
from skmeta.datasets import make_sine_tasks

meta = PACBayesMetaRegressor(adapt_layers="last", random_state=0)
meta.fit(make_sine_tasks(400, random_state=0))
print(meta.holdout_certificate_)

[(X, y)] = make_sine_tasks(1, 200, random_state=1)
grid = np.linspace(-5, 5, 200)[:, None]
figure, axes = pyplot.subplots(1, 4, figsize=(11, 3), sharey=True, layout="constrained")
for ax, n_rows in zip(axes, (0, 1, 2, 5), strict=True):
    model = meta.adapt(X[:n_rows], y[:n_rows])
    ax.fill_between(grid[:, 0], *model.predict_interval(grid).T, alpha=0.3, label="90% interval")
    ax.plot(grid, model.predict(grid), label="prediction")
    ax.plot(X[n_rows:], y[n_rows:], ".", color="0.5", markersize=2, label="rows to come")
    ax.plot(X[:n_rows], y[:n_rows], "o", color="C3", label="rows adapted on")
    ax.set(title=f"rows: {n_rows}", xlabel="x")
axes[0].set_ylabel("y")
figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
if sys.argv[1:]:
    figure.savefig(sys.argv[1], dpi=110)
elif figure.canvas.required_interactive_framework:
    pyplot.show()
