"""The learned prior, as users keep and share it."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from skmeta._certificates.forecast import CertifyDefaults
from skmeta._certificates.options import Claim
from skmeta._certificates.record import Certificate, noted, voided, without_single_tasks
from skmeta._certificates.seen.training_rows import TrainingRows
from skmeta._compose.stage import Stage
from skmeta._families.categorical import Classes
from skmeta._learners.base import Learner
from skmeta._prior.records import RECORDS
from skmeta._saving.records import State
from skmeta._saving.versioned import FORMAT_VERSION, Versioned

_CANNOT_CHECK = TrainingRows()
_FROM_OLDER_FILE = (
    "this prior was saved by an earlier release, whose priors carried no certificate. Call "
    "skmeta.certify(prior, fresh_tasks), or fit again."
)


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


@dataclass(frozen=True, eq=False, repr=False)
class MetaPrior(Versioned):
    """A Gaussian prior over a network's weights, with all that adapting it takes.

    Get one from `extract_prior`, or as ``PACBayesMetaClassifier.prior_``. It is immutable, belongs
    to no device, and holds no training rows and no task posteriors. Save it with `joblib.dump`,
    and call `adapt`, or give it to `PACBayesClassifier`. It keeps a Bloom filter of the training
    rows' features, with no labels, by which it notices a training task.

    Attributes
    ----------
    certificate_ : Certificate
        That of the meta-learner that learned this prior, which allows for any search around it.
        It has no figure for a single task. If the prior is from a file of format 3 or earlier, it
        is vacuous, and says so.
    certified_bound_ : float
        Its value.
    holdout_certificate_ : Certificate or None
        The meta-learner's, likewise.
    format_version : int
        The format of the file that it was loaded from, or else the current one. Saving always
        writes the current format, and loading a newer one is an error.

    Examples
    --------
    >>> from skmeta import PACBayesMetaClassifier
    >>> from skmeta.datasets import make_linear_tasks
    >>> *tasks, new_task = make_linear_tasks(11, random_state=0)
    >>> meta = PACBayesMetaClassifier(adapt_layers="all", max_iter=50, random_state=0)
    >>> prior = meta.fit(tasks).prior_
    >>> prior
    MetaPrior(n_weights=1026, rank=1, classes=[0, 1])
    >>> prior.adapt(new_task).classes_
    array([0, 1])
    """

    _saved_as = "prior"

    _learner: Learner
    _feature_names: np.ndarray | None
    _training_rows: TrainingRows | None = _CANNOT_CHECK  # None if it has seen no row
    _defaults: CertifyDefaults = CertifyDefaults()  # noqa: RUF009, as it is frozen
    _front: tuple[Stage, ...] = ()  # `_feature_names` are of what comes out of these
    _behind: tuple[str, ...] = ()  # the names of steps that were in front, and are not carried
    _certificate: Certificate | None = None  # files before format 4 have none
    _holdout_certificate: Certificate | None = None
    format_version: int = FORMAT_VERSION

    @property
    def certificate_(self) -> Certificate:
        """A bound on the error of `predict_randomized` on new tasks, after adapting."""
        return self._certificate or self._vacuous("bound", _FROM_OLDER_FILE)

    @property
    def certified_bound_(self) -> float:
        """The value of `certificate_`."""
        return self.certificate_.value

    @property
    def holdout_certificate_(self) -> Certificate | None:
        """A bound on the error of `predict` on new tasks. None if no task was held out."""
        if self._certificate is None:
            return self._vacuous("holdout", _FROM_OLDER_FILE)
        return self._holdout_certificate

    def _certified(self, certificate: Certificate, holdout: Certificate | None) -> Self:
        return replace(
            self,
            _certificate=without_single_tasks(certificate),
            _holdout_certificate=holdout and without_single_tasks(holdout),
        )

    def _assuming(self, notes: tuple[str, ...]) -> Self:
        """With more assumptions printed on its certificates."""
        certificate, holdout = self._certificate, self._holdout_certificate
        return replace(
            self,
            _certificate=certificate and noted(certificate, notes),
            _holdout_certificate=holdout and noted(holdout, notes),
        )

    def _uncertified(self, reason: str) -> Self:
        return self._certified(self._vacuous("bound", reason), holdout=None)

    def _vacuous(self, kind: str, reason: str) -> Certificate:
        family = self._learner.family
        delta = self._defaults.delta or self._learner.settings.delta
        claim = Claim(family.encoded_loss(), family.n_classes, delta)
        return voided(claim.blank(kind, formula="none", n_support=np.zeros(0)), reason)

    def adapt(self, X: Any, y: Any = None) -> Any:
        """Fit a model to one new task, as `PACBayesMetaClassifier.adapt` does."""
        return self._meta_learner().adapt(X, y)

    def adapt_many(self, tasks: Any) -> Any:
        """Fit a model to each of many new tasks, as `PACBayesMetaClassifier.adapt_many` does."""
        return self._meta_learner().adapt_many(tasks)

    def _meta_learner(self) -> Any:
        from skmeta._estimators.functions import meta_learner_of  # its models hold priors in turn

        return meta_learner_of(self)

    @property
    def mean(self) -> np.ndarray:
        """The mean of the trainable weights, flattened in the order of ``parameters()``."""
        return _read_only(self._learner.flat_prior.mean)

    @property
    def std(self) -> np.ndarray:
        """The standard deviation of the part of each weight that varies on its own."""
        return _read_only(self._learner.flat_prior.std)

    @property
    def factors(self) -> np.ndarray:
        """Directions of shape (rank, n_weights) along which weights vary together.

        The covariance is ``diag(std**2) + factors.T @ factors``.
        """
        return _read_only(self._learner.flat_prior.factors)

    @property
    def classes(self) -> np.ndarray | None:
        """The labels, in the order of the network's logits. None if each task has its own."""
        family = self._learner.family
        return _read_only(family.labels) if isinstance(family, Classes) else None

    @property
    def feature_names(self) -> np.ndarray | None:
        """The names of the raw columns, if the prior was learned from DataFrames."""
        names = self._front[0].feature_names if self._front else self._feature_names
        return None if names is None else _read_only(names)

    @property
    def kl_weight(self) -> float:
        """The weight of the KL when adapting."""
        return self._learner.settings.kl_weight

    def __repr__(self) -> str:
        rank, n_weights = self.factors.shape
        classes = None if self.classes is None else self.classes.tolist()
        return f"MetaPrior({n_weights=}, {rank=}, {classes=})"

    def __sklearn_clone__(self) -> "MetaPrior":
        return self

    def __deepcopy__(self, memo: dict) -> "MetaPrior":
        return self

    def __getnewargs__(self) -> tuple[Any, ...]:
        # An empty prior is loaded first. So a newer format fails with its own message, and not on
        # some class that this release lacks.
        return (object.__new__(MetaPrior),) if vars(self) else ()

    def _to_state(self) -> State:
        return RECORDS.to_state(
            {name: v for name, v in vars(self).items() if name != "format_version"}
        )

    def _from_state(self, state: State) -> State:
        return RECORDS.from_state(state)
