"""Runs a trainer inside skorch's training loop, which gives users its callbacks and its history.

`fit_prior` calls `run` for each candidate. The trainer draws its own minibatches and steps its own
optimiser, so skorch only keeps time. In skorch's terms:

- a *batch* is one of the trainer's rounds of several steps. skorch reads the loss of every batch,
  which would stall a GPU if a batch were a single step;
- an *epoch* is `_ROUNDS_PER_EPOCH` rounds, and makes one row of the history;
- the *module* is the trainer's hyper-posterior.
"""

import math
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import torch
from skorch import NeuralNet
from skorch.callbacks import Callback, EpochTimer
from skorch.history import History
from skorch.utils import TeeGenerator
from tqdm.auto import tqdm

from skmeta._learners.trainer import Trainer
from skmeta._network.encoding import each_row_once
from skmeta._training.callbacks import release

# More rounds would give a smoother history, and callbacks fewer chances to act.
_ROUNDS_PER_EPOCH = 2

# skorch's (X, y). Here X has the numbers of a round's steps, and there is no y.
_Batch = tuple[torch.Tensor, None]


def run(trainer: Trainer, before_round: Callable[[], None]) -> History:
    """Take all of the trainer's rounds, unless it or a callback stops sooner.

    `before_round` is called before each round. `fit_prior` scores the validation tasks in it.
    """
    settings = trainer.settings
    steps_per_round = trainer.rounds[0]
    with tqdm(
        total=sum(trainer.rounds), desc="meta-training", unit="step", disable=not settings.verbose
    ) as bar:
        callbacks = list(settings.callbacks)
        if settings.verbose:
            callbacks.append(_Progress(bar))
        net = _MetaNet(
            trainer.hyper,
            criterion=torch.nn.Identity,  # skorch needs one, and it is never called
            lr=settings.learning_rate,
            max_epochs=math.ceil(len(trainer.rounds) / _ROUNDS_PER_EPOCH),
            batch_size=steps_per_round,
            train_split=None,
            callbacks=callbacks,
            verbose=settings.verbose,
            device=None,  # the trainer has placed everything
            trainer=trainer,
            before_round=before_round,
        )
        # A stand-in for the data, from whose length a callback can count an epoch's batches.
        steps_of_an_epoch = np.arange(steps_per_round * _ROUNDS_PER_EPOCH)
        try:
            history = net.fit(steps_of_an_epoch).history
        except _CtrlCError as error:
            raise KeyboardInterrupt from error.__cause__
        finally:
            release(settings.callbacks)
            # The net sits in reference cycles, and would keep the trainer alive.
            net.__dict__.clear()
            trainer.after_gradients = lambda: None
    first_risk = history[0, "risk"]
    trainer.check_converged(first_risk)
    return history


class _FinishedError(Exception):
    """Leaves skorch's loop, which has no other way to end before its last epoch."""


class _CtrlCError(BaseException):
    """Carries Ctrl-C past skorch, which would swallow it and return a half-trained model."""


class _MetaNet(NeuralNet):
    """A skorch net that leaves the data, the optimiser and the steps to a `Trainer`.

    Every public method overrides one of skorch's.
    """

    def __init__(
        self, *args: Any, trainer: Trainer, before_round: Callable[[], None], **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self._trainer = trainer
        self._before_round = before_round
        self._remaining_rounds = trainer.rounds  # the number of steps in each
        self._reports: list[dict[str, float]] = []  # one for each round of the current epoch

    def get_default_callbacks(self) -> list[tuple[str, Callback]]:
        return [("epoch_timer", EpochTimer())]

    def notify(self, method_name: str, **kwargs: Any) -> None:
        if method_name == "on_epoch_begin" and self._trainer.is_finished:
            raise _FinishedError
        # A fit caches the outputs of the module's frozen layers by row. A callback may run another
        # module, so the cache is off while it runs.
        with each_row_once(enabled=False):
            super().notify(method_name, **kwargs)

    def initialize_optimizer(self, triggered_directly: None = None) -> Self:
        self.optimizer_ = self._trainer.optimizer
        return self

    def get_split_datasets(self, X: Any, y: Any = None, **fit_params: Any) -> tuple[Any, None]:
        return X, None

    def get_iterator(self, dataset: Any, training: bool = False) -> Self:
        # skorch asks once and iterates in every epoch, so a generator would not do.
        return self

    def __iter__(self) -> Iterator[_Batch]:
        """The batches of the next epoch."""
        rounds = self._remaining_rounds[:_ROUNDS_PER_EPOCH]
        self._remaining_rounds = self._remaining_rounds[_ROUNDS_PER_EPOCH:]
        for n_steps in rounds:
            if self._trainer.is_finished:
                return
            step_numbers = self._trainer.n_steps + torch.arange(n_steps, device="cpu")
            yield step_numbers, None

    def train_step(self, batch: _Batch, **fit_params: Any) -> dict[str, Any]:
        """Take one round. Callbacks still hear of the gradients of each of its steps."""

        def notify_of_gradients() -> None:
            parameters = TeeGenerator(self.get_all_learnable_params())
            self.notify("on_grad_computed", named_parameters=parameters, batch=batch, training=True)

        self._before_round()
        self._trainer.after_gradients = notify_of_gradients
        step_numbers, _ = batch
        report = self._trainer.round(len(step_numbers))
        self._reports.append(report)
        return {"loss": torch.tensor(report["train_loss"], device="cpu"), "y_pred": None}

    def on_epoch_end(self, net: NeuralNet, **kwargs: Any) -> None:
        """Write the means of the rounds' reports into the history, before callbacks read it."""
        self.history.record("step", self._trainer.n_steps)
        for key in self._reports[0]:
            self.history.record(key, float(np.mean([report[key] for report in self._reports])))
        self._reports.clear()
        losses = self.history[:, "train_loss"]
        self.history.record("train_loss_best", losses[-1] == min(losses))

    def fit_loop(self, *args: Any, **kwargs: Any) -> Self:
        """Run skorch's loop, and tell Ctrl-C from a callback that stops training.

        Both raise a KeyboardInterrupt, which skorch's `fit` takes as the end of training. Only
        Ctrl-C comes with a signal.
        """
        try:
            with _recording_ctrl_c() as signals:
                return super().fit_loop(*args, **kwargs)
        except _FinishedError:
            return self
        except KeyboardInterrupt as interrupt:
            if signals or not self._trainer.settings.callbacks:
                raise _CtrlCError from interrupt
            self._close_unfinished_epoch()
            if not self.history:
                raise ValueError(
                    "A callback stopped training before it had begun. Check the callbacks' "
                    "stopping rules, or remove that callback."
                ) from interrupt
            raise

    def _close_unfinished_epoch(self) -> None:
        """Complete the history's last row, or drop it if its epoch finished no round."""
        if self._reports:
            self.on_epoch_end(self)
        elif self.history and "step" not in self.history[-1]:
            self.history.pop()


@contextmanager
def _recording_ctrl_c() -> Iterator[list[int]]:
    """Yield a list to which Ctrl-C adds its signal's number, before it is handled as usual."""
    signals: list[int] = []
    usual_handler = signal.getsignal(signal.SIGINT)
    # Only the main thread gets signals, and only a handler that is written in Python can be called.
    if threading.current_thread() is not threading.main_thread() or not callable(usual_handler):
        yield signals
        return

    def record_and_handle(number: int, frame: Any) -> None:
        signals.append(number)
        usual_handler(number, frame)

    signal.signal(signal.SIGINT, record_and_handle)
    try:
        yield signals
    finally:
        signal.signal(signal.SIGINT, usual_handler)


class _Progress(Callback):
    """Moves one bar for the whole run. skorch's `ProgressBar` makes a new one for every epoch."""

    def __init__(self, bar: tqdm) -> None:
        self.bar = bar

    def on_epoch_end(self, net: NeuralNet, **kwargs: Any) -> None:
        epoch = net.history[-1]
        self.bar.set_postfix({key: epoch[key] for key in ("risk", "kl", "bound")}, refresh=False)
        self.bar.update(epoch["step"] - self.bar.n)
