"""`LearnerSpec`, all that is known of a learner before any training.

An estimator makes one spec for each family that is to compete. `fit_prior` and `from_scratch` call
`build`, which gives a learner with a broad prior: the point from which every trainer starts.
"""

from dataclasses import dataclass

import numpy as np
import torch

from skmeta._data.rows import Rows
from skmeta._data.scaling import Scaling
from skmeta._families.base import Family
from skmeta._learners.all_layers.learner import AllLayersLearner
from skmeta._learners.gaussians import WeightPrior
from skmeta._learners.last_layer.mixed_model import Sample
from skmeta._learners.settings import AdaptSettings
from skmeta._network.network import Network
from skmeta._network.stored import StoredNetwork
from skmeta._runtime.device import CPU
from skmeta._training.architecture import N_TRIAL_ROWS, Architecture
from skmeta._training.columns import ColumnReader, column_reader

# A convolution uses each weight many times, so the weights alone understate its work. Each number
# that a row leaves in memory therefore counts as this many multiplications.
_WORK_PER_ACTIVATION = 10


@dataclass(frozen=True)
class LearnerSpec:
    """A network's architecture, a family, and the settings for adapting."""

    architecture: Architecture
    family: Family
    settings: AdaptSettings
    scaling: Scaling | None = None  # if it is already fitted, to the rows that `build` will get
    is_behind_steps: bool = False  # whether the rows come out of a user's pipeline

    def scaling_for(self, rows: Rows, *, are_all_rows: bool = True) -> Scaling:
        """The scaling of the network's inputs, fitted to `rows` unless the spec has one already.

        `are_all_rows` is False if `rows` are only some of those that the model will train on.
        """
        if not self.architecture.standardize:
            return Scaling.none()
        if self.scaling is not None:
            return self.scaling
        return Scaling.fit(
            rows,
            are_all_rows=are_all_rows,
            is_table=self.architecture.is_table,
            is_behind_steps=self.is_behind_steps,
        )

    @property
    def has_columns(self) -> bool:
        """Whether the default network gets a table's columns, each of them standardised."""
        # `fit_prior` fits the scaling beforehand only for the default network. A table gets a
        # clipping limit for each column, where images get one number.
        return self.scaling is not None and np.ndim(self.scaling.limit) > 0

    def _column_reader(self, rows: Rows) -> ColumnReader:
        assert self.scaling is not None
        sample = Sample.scaled(rows, self.scaling, self.family)
        return column_reader(sample, self.family, has_times=rows.time is not None)

    def work_per_row(self, rows: Rows) -> int:
        """About how many multiplications the network takes for one of the `rows`."""
        network = self.architecture.build(
            _trial_rows(rows),
            self.family,
            seed=self.settings.seed,
            device=CPU,
            skip_connection=False,
        ).network
        n_weights = sum(weight.numel() for weight in network.module.parameters())
        return n_weights + _WORK_PER_ACTIVATION * network.row_cost

    def build(
        self,
        rows: Rows,
        device: torch.device,
        skip_connection: bool = False,
        *,
        are_all_rows: bool = True,
        reads_columns: bool = False,
    ) -> tuple[AllLayersLearner, Network]:
        """A learner with a broad prior around the module's own weights, and its network.

        The `rows` give the network's input shape and its scaling. With a `skip_connection`, the
        default network's last layer also sees the row itself. The last-layer trainers ask for that,
        and convert the result to their own kind of learner. With `reads_columns`, the default
        network on a table also gets the fixed layers that `columns` fits.
        """
        trial_rows = _trial_rows(rows)
        network, blueprint, standardize = self.architecture.build(
            trial_rows,
            self.family,
            seed=self.settings.seed,
            device=device,
            skip_connection=skip_connection,
            reader=self._column_reader(rows) if reads_columns and self.has_columns else None,
        )
        mean = network.current_weights()  # (weights,)
        std = network.per_weight(network.unit_stds())  # (weights,), each 1 / sqrt(fan-in)
        no_factors = mean.new_zeros(0, len(mean))
        prior = WeightPrior(mean, std, no_factors).stored()

        if standardize:
            scaling = self.scaling_for(rows, are_all_rows=are_all_rows)
        else:
            scaling = Scaling.none()
        stored_network = StoredNetwork(blueprint, trial_rows.shape[1:], scaling)
        return AllLayersLearner(stored_network, self.family, prior, self.settings), network


def _trial_rows(rows: Rows) -> np.ndarray:
    """The first few rows of the first few tasks."""
    return rows.select(slice(N_TRIAL_ROWS)).first(N_TRIAL_ROWS).X
