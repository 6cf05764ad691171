"""How a grouped estimator holds its fitted state, so that threads can share the estimator.

All that is fitted is one immutable `Snapshot`. A method that only reads takes the snapshot once,
and needs no lock. A method that writes makes a new snapshot and swaps it in, in one of two ways:

- A *change*, as by `partial_fit` or `forget`, is quick, and changes take turns.
- *Training*, as by `fit` or `refit`, is slow, so the old model goes on taking changes meanwhile.
  Those are replayed on the trained model just before it is swapped in.
"""

import copy
from collections.abc import Callable
from functools import partial
from threading import RLock
from typing import Any, Self

from sklearn.utils.validation import check_is_fitted

from skmeta._grouped.snapshot import Snapshot
from skmeta._saving.records import State
from skmeta._saving.versioned import VersionedEstimator

Change = partial[Snapshot]  # a method of `Snapshot`, with every argument but the snapshot


class _Writers:
    """What the threads that write to one estimator share."""

    def __init__(self) -> None:
        self.training_lock = RLock()
        self.snapshot_lock = RLock()  # held to swap the snapshot, or to touch `to_replay`
        self.to_replay: list[Change] | None = None  # None unless a thread is training


class SnapshotHolder(VersionedEstimator):
    """An estimator whose whole fitted state is one `Snapshot`."""

    _snapshot: Snapshot

    def __sklearn_is_fitted__(self) -> bool:
        return "_snapshot" in vars(self)

    @property
    def _model(self) -> Snapshot:
        """The snapshot of this moment. An estimator that has none raises `NotFittedError`."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._snapshot

    @property
    def _writers(self) -> _Writers:
        # Made on first use, as `__init__` may only store parameters. `setdefault` is atomic.
        return self.__dict__.setdefault("_shared_by_writers", _Writers())

    def _change(self, change: Change, *, replay: Change | None = None) -> Self:
        """Make a change now, and also on any model that is being trained.

        If `replay` is given, the model that is being trained gets that in the place of `change`.
        """
        writers = self._writers
        with writers.snapshot_lock:
            if writers.to_replay is None:
                self._snapshot = change(self._model)
                return self
            # The caller may reuse its arrays before training ends.
            replay = copy.deepcopy(replay or change)
            self._snapshot = change(self._model)
            writers.to_replay.append(replay)
        return self

    def _train(self, train: Callable[[Any], Snapshot]) -> Self:
        """Swap in the model that `train` makes of the present snapshot, or of None if unfitted."""
        writers = self._writers
        with writers.training_lock:
            try:
                with writers.snapshot_lock:
                    writers.to_replay = []
                    old_model = vars(self).get("_snapshot")
                model = train(old_model)
                with writers.snapshot_lock:
                    for change in writers.to_replay:
                        model = change(model)
                    self._snapshot = model
                    writers.to_replay = None
            finally:
                writers.to_replay = None
        return self

    def _to_state(self) -> State:
        state = dict(vars(self))
        state.pop("_shared_by_writers", None)  # a copy gets locks of its own
        if "_snapshot" in state:
            state["_snapshot"] = state["_snapshot"].to_state()
        return state

    def _from_state(self, state: State) -> State:
        if "_snapshot" not in state:
            return state
        return state | {"_snapshot": Snapshot.from_state(state["_snapshot"])}
