"""How the noise of a number differs between rows and between tasks.

The family has the noise's usual variance. Two factors multiply it:

- A row's factor is a function of its features. A noisy row teaches less, and gets a wider interval.
- A task's factor comes from how far its own rows lie from their fit. It only widens or narrows the
  task's intervals.

`episodic` learns a `NoiseFactors`, and `solver` and `predictors` use it.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from skmeta._runtime.arrays import Array, library_of
from skmeta._runtime.device import on_device, to_numpy

# The logarithm of a row's factor stays within this, however far out its features lie.
_MAX_LOG_FACTOR = 4.0


@dataclass(frozen=True, eq=False)
class NoiseFactors:
    """The methods need the `weights` in the library of the features."""

    weights: Any  # (inputs,): of the last layer's inputs, in the logarithm of a row's factor
    prior_rows: Any  # a task is taken to have so many more rows, with the usual noise

    def on(self, device: torch.device) -> "NoiseFactors":
        return replace(self, weights=on_device(self.weights, device).double())

    def on_host(self) -> "NoiseFactors":
        return NoiseFactors(to_numpy(self.weights), self.prior_rows.item())

    def of_rows(self, features: Array) -> Array:
        """The factors (tasks, rows) of rows with these features, (tasks, rows, inputs)."""
        log_factors = features @ self.weights
        library = library_of(features)
        return library.exp(_MAX_LOG_FACTOR * library.tanh(log_factors / _MAX_LOG_FACTOR))

    def of_tasks(self, misfits: Tensor, n_rows: Tensor) -> Tensor:
        """The factors (tasks,) of tasks whose `n_rows` have these sums of squared, scaled errors.

        That is the posterior mean under an inverse gamma prior with the mean 1.
        """
        return (self.prior_rows + misfits) / (self.prior_rows + n_rows)
