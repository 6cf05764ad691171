"""Displays of what a meta-learner's `fit` did: how training went, and the prior that came of it.

They read `history_` and `prior_`, and also take a pipeline, a search or a grouped estimator.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch

from skmeta._estimators.adapted import MetaPrior
from skmeta.plot._display import Display, height_of_bars, label_rows, legend_above, meta_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The keys of `history_` that are drawn, and their labels.
_CURVES = {
    "risk": "training risk",
    "bound": "bound on that risk",
    "kl": "task KL",
    "hyper_kl": "hyper-KL, trainable part",
}


class HistoryDisplay(Display):
    """The training loss ("risk"), the KL, the hyper-KL and the bound, at the steps of training.

    Parameters
    ----------
    history : sequence of dict
        A meta-learner's `history_`.

    Examples
    --------
    >>> from skmeta import PACBayesMetaClassifier
    >>> from skmeta.datasets import make_linear_tasks
    >>> from skmeta.plot import HistoryDisplay
    >>> meta = PACBayesMetaClassifier(adapt_layers="last", max_iter=60).fit(make_linear_tasks(8))
    >>> HistoryDisplay.from_estimator(meta).ax_.get_xlabel()
    'step'
    """

    def __init__(self, history: Sequence[Mapping[str, float]]) -> None:
        self.history = history

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: "Axes | None" = None) -> Self:
        """Draw a fitted meta-learner's history on `ax`, or on a new figure."""
        return cls(meta_of(estimator).history_).plot(ax)

    def _draw(self, ax: "Axes") -> None:
        steps = [row["step"] for row in self.history]
        for key, label in _CURVES.items():
            ax.plot(steps, [row[key] for row in self.history], ".-", label=label)
        ax.set(xlabel="step", ylabel="nats", yscale="log")
        legend_above(ax, n_columns=2)


class PriorSpreadDisplay(Display):
    """The prior's standard deviation, layer by layer.

    A layer with a small standard deviation is nearly the same for all tasks. A layer with a large
    one adapts to each task.

    Parameters
    ----------
    spreads : dict of str to float
        For each trainable parameter of the network, the root mean square of the prior's standard
        deviations, times the square root of the layer's number of inputs (its fan-in).

    Examples
    --------
    >>> from skmeta import PACBayesMetaClassifier
    >>> from skmeta.datasets import make_linear_tasks
    >>> from skmeta.plot import PriorSpreadDisplay
    >>> meta = PACBayesMetaClassifier(adapt_layers="all", max_iter=60).fit(make_linear_tasks(8))
    >>> list(PriorSpreadDisplay.from_estimator(meta).spreads)
    ['1.weight', '1.bias', '3.weight', '3.bias']
    """

    def __init__(self, spreads: Mapping[str, float]) -> None:
        self.spreads = spreads

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: "Axes | None" = None) -> Self:
        """Draw a fitted meta-learner's prior on `ax`, or on a new figure."""
        prior = estimator if isinstance(estimator, MetaPrior) else meta_of(estimator).prior_
        return cls.from_prior(prior, ax=ax)

    @classmethod
    def from_prior(cls, prior: MetaPrior, *, ax: "Axes | None" = None) -> Self:
        """Draw a prior on `ax`, or on a new figure."""
        network = prior._learner.network.on(torch.device("cpu"), prior.mean)
        name_by_id = {id(parameter): name for name, parameter in network.module.named_parameters()}
        # Weights are mean + std * z + z' @ factors, for standard normal z and z'.
        variances = prior.std**2 + (prior.factors**2).sum(axis=0)
        layers = zip(
            network.parameters.values(),
            np.split(variances, np.cumsum(network.counts)[:-1]),
            network.unit_stds().tolist(),  # 1 / sqrt(fan-in)
            strict=True,
        )
        stds = {
            name_by_id[id(parameter)]: float(layer_variances.mean()) ** 0.5 / unit_std
            for parameter, layer_variances, unit_std in layers
        }
        return cls(stds).plot(ax)

    def _figure_size(self) -> tuple[float, float]:
        return 7, height_of_bars(len(self.spreads), margin=1)

    def _draw(self, ax: "Axes") -> None:
        bars = ax.barh(range(len(self.spreads)), list(self.spreads.values()))
        ax.bar_label(bars, fmt=" %.2f")
        label_rows(ax, self.spreads)
        ax.set_xlabel("prior's spread, in units of 1 / sqrt(fan-in)")
