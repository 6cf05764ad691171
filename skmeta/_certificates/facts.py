"""The fields of a certificate, apart from how it is put into words.

`wording` turns these facts into sentences, and the public `Certificate` in `record` joins the two.
The fields have a class of their own so that `wording` need not import `record`, which imports it.
"""

from dataclasses import dataclass
from typing import Literal

# "bound" and "holdout" speak of new tasks, and "task" and "test" of a model that is already
# adapted. "bound" and "task" are PAC-Bayes bounds, and the other two are measured on query rows.
Kind = Literal["bound", "holdout", "task", "test"]


@dataclass(frozen=True, kw_only=True, repr=False)
class CertificateFacts:
    """What was measured, and what follows from it.

    `Certificate`'s docstring describes the public fields. The private ones serve the wording, or
    the evaluation of another bound on the same terms.

    Every field is saved under its name. So none can be renamed, and a new one needs a default that
    is true of every certificate saved without it.
    """

    # The promise, and what it is about.
    value: float
    delta: float
    kind: Kind
    formula: str
    n_classes: int
    n_tasks: int
    n_support: tuple[int, int]

    # The parts that add up to the value.
    empirical_error: float | None = None
    monte_carlo_term: float | None = None
    task_term: float | None = None
    environment_term: float | None = None

    # What went into the formula.
    risks: tuple[float, ...] = ()
    kls: tuple[float, ...] = ()
    sizes: tuple[int, ...] = ()
    n_draws: tuple[int, ...] = ()
    hyper_kl: float = 0.0
    delta_shares: tuple[tuple[str, float], ...] = ()

    # What limits the promise.
    reason: str | None = None
    # A bound that is likely to be lower, such as "KLBound()". A poor certificate suggests it.
    _tighter_bound: str | None = None
    conditions: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    n_candidates: int = 1

    # The loss.
    loss: str = "error"
    largest: float = 1.0
    # A sentence that explains a rate among some of the rows, such as the false-negative rate. It is
    # None for a loss over all rows.
    _meaning: str | None = None
    # A clause without which the headline would be untrue, such as the cap on a regressor's error.
    _proviso: str | None = None
    baseline: float | None = None
    baseline_answer: str | None = None

    # How it was measured.
    split: str = "random"
    quantile: float | None = None
    # For the kind "bound": the prior has not seen the measured tasks. See `Terms.prior_is_fixed`.
    _prior_is_fixed: bool = False
    suspects: tuple[int, ...] = ()
    row_error: float | None = None
    period: str | None = None
    by_rows_known: tuple[tuple[int, float], ...] = ()
    # For the split "prequential": the rows had no times, and were predicted in a random order.
    _is_shuffled: bool = False

    # For a decision: a threshold, or sets and intervals.
    threshold: float | None = None
    precision: float | None = None
    recall: float | None = None
    mean_size: float | None = None
    # The decision's promise as a clause of the headline, and then whole sentences of detail. They
    # are printed in place of the sentences about a loss.
    _statement: tuple[str, ...] = ()

    # For the kind "test": the independent units were the tasks, and not their rows.
    _counts_tasks: bool = False
    # The smallest and the largest of `sizes`, where the figures of single tasks were left out.
    _size_range: tuple[int, int] | None = None
    # The name and the value of the bound that the user trained with, if another one certified.
    _named_bound: tuple[str, float] | None = None
    # Whether the model has `certify_gain`, to which a certificate that loses to a constant points.
    _model_certifies_gain: bool = False

    @property
    def is_vacuous(self) -> bool:
        """Whether the bound is the loss's largest value, which promises nothing."""
        return self.value >= self.largest

    @property
    def beats_baseline(self) -> bool:
        """Whether the bound is below the measured loss of the best constant answer."""
        return self.baseline is not None and self.value < self.baseline

    @property
    def _is_about_tasks(self) -> bool:
        """Whether the certificate speaks of new tasks, rather than of one adapted model."""
        return self.kind in ("bound", "holdout")

    @property
    def _fewest_and_most_rows(self) -> tuple[int, int]:
        return self._size_range or (min(self.sizes), max(self.sizes))

    @property
    def predictor(self) -> str:
        """The name of the adapted model's method whose error is bounded."""
        return "predict_randomized" if self.kind in ("bound", "task") else "predict"
