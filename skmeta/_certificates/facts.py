"""The fields of a certificate, apart from how it is put into words.

`wording` turns these facts into sentences, and the public `Certificate` in `record` joins the two.
The public fields are described in `Certificate`'s docstring.
"""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True, repr=False)
class CertificateFacts:
    """What was measured, and what follows from it."""

    # A new field needs a default that is true of every certificate saved before it.
    value: float
    delta: float
    kind: Literal["bound", "holdout", "task", "test"]
    formula: str
    n_classes: int
    n_tasks: int
    n_support: tuple[int, int]
    empirical_error: float | None = None
    monte_carlo_term: float | None = None
    task_term: float | None = None
    environment_term: float | None = None
    risks: tuple[float, ...] = ()
    kls: tuple[float, ...] = ()
    sizes: tuple[int, ...] = ()
    n_draws: tuple[int, ...] = ()
    hyper_kl: float = 0.0
    delta_shares: tuple[tuple[str, float], ...] = ()
    reason: str | None = None
    _tighter_bound: str | None = None
    conditions: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    n_candidates: int = 1
    loss: str = "error"
    largest: float = 1.0
    _meaning: str | None = None
    _proviso: str | None = None
    baseline: float | None = None
    baseline_answer: str | None = None
    split: str = "random"
    quantile: float | None = None
    _prior_is_fixed: bool = False
    suspects: tuple[int, ...] = ()
    row_error: float | None = None
    period: str | None = None
    by_rows_known: tuple[tuple[int, float], ...] = ()
    _is_shuffled: bool = False  # rows were predicted in turn, in a random order
    threshold: float | None = None
    precision: float | None = None
    recall: float | None = None
    mean_size: float | None = None
    _statement: tuple[str, ...] = ()  # a decision's promise and details, in place of the usual ones
    _counts_tasks: bool = False  # of kind "test": each task was one unit, and not each row
    _size_range: tuple[int, int] | None = None  # of `sizes`, where those were left out
    _named_bound: tuple[str, float] | None = None  # the user's and its value, if it is another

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
        """Whether it speaks of new tasks, rather than of one adapted model."""
        return self.kind in ("bound", "holdout")

    @property
    def predictor(self) -> str:
        """The name of the adapted model's method whose error is bounded."""
        return "predict_randomized" if self.kind in ("bound", "task") else "predict"
