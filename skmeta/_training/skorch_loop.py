"""skorch around meta-training, for its callbacks and history."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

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

_ROUNDS_PER_EPOCH = 2


class _Interrupted(BaseException):
    """Carries Ctrl-C past skorch, which would swallow it and return a half-trained model."""


class _MetaNet(NeuralNet):
    """A skorch batch is a whole round of steps, as skorch stalls a GPU to read each loss."""

    def __init__(
        self, *args: Any, trainer: Trainer, hook: Callable[[], None], **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self._trainer, self._hook = trainer, hook
        self._rounds = trainer.rounds
        self._reports: list[dict[str, float]] = []

    def get_default_callbacks(self) -> list[tuple[str, Callback]]:
        return [("epoch_timer", EpochTimer())]

    def notify(self, method_name: str, **kwargs: Any) -> None:
        with each_row_once(enabled=False):  # a callback may run a model with another backbone
            super().notify(method_name, **kwargs)

    def initialize_optimizer(self, triggered_directly: None = None) -> "_MetaNet":
        self.optimizer_ = self._trainer.optimizer
        return self

    def get_split_datasets(self, X: Any, y: Any = None, **fit_params: Any) -> tuple[Any, None]:
        return X, None

    def get_iterator(self, dataset: Any, training: bool = False) -> "_MetaNet":
        return self

    def __iter__(self) -> Iterator[tuple[torch.Tensor, None]]:
        """One epoch's batches. Each is the numbers of its steps."""
        batches, self._rounds = self._rounds[:_ROUNDS_PER_EPOCH], self._rounds[_ROUNDS_PER_EPOCH:]
        for n_steps in batches:
            yield self._trainer.n_steps + torch.arange(n_steps, device="cpu"), None

    def train_step(self, batch: tuple[torch.Tensor, None], **fit_params: Any) -> dict[str, Any]:
        self._hook()
        self._trainer.after_gradients = lambda: self.notify(
            "on_grad_computed",
            named_parameters=TeeGenerator(self.get_all_learnable_params()),
            batch=batch,
            training=True,
        )
        self._reports.append(self._trainer.round(len(batch[0])))
        return {"loss": torch.tensor(self._reports[-1]["train_loss"], device="cpu"), "y_pred": None}

    def on_epoch_end(self, net: NeuralNet, **kwargs: Any) -> None:
        self.history.record("step", self._trainer.n_steps)
        for key in self._reports[0]:
            self.history.record(key, float(np.mean([report[key] for report in self._reports])))
        self._reports.clear()
        losses = self.history[:, "train_loss"]
        self.history.record("train_loss_best", losses[-1] == min(losses))

    def fit_loop(self, *args: Any, **kwargs: Any) -> "_MetaNet":
        try:
            with _noting_signals() as signals:
                return super().fit_loop(*args, **kwargs)
        except KeyboardInterrupt as interrupt:
            if signals or not self._trainer.settings.callbacks:
                raise _Interrupted from interrupt
            # That is how a callback says that training is done, perhaps within an epoch.
            if self._reports:
                self.on_epoch_end(self)
            elif self.history and "step" not in self.history[-1]:
                self.history.pop()
            if not self.history:
                raise ValueError("A callback stopped training before it had begun.") from interrupt
            raise


@contextmanager
def _noting_signals() -> Iterator[list[int]]:
    """Gives a list that Ctrl-C adds to. Only the main thread can get one."""
    noted: list[int] = []
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield noted
        return

    def note(number: int, frame: Any) -> None:
        noted.append(number)
        handler(number, frame)

    signal.signal(signal.SIGINT, note)
    try:
        yield noted
    finally:
        signal.signal(signal.SIGINT, handler)


class _Progress(Callback):
    """One bar for the whole fit; skorch's own makes a new one for every epoch."""

    def __init__(self, bar: tqdm) -> None:
        self.bar = bar

    def on_epoch_end(self, net: NeuralNet, **kwargs: Any) -> None:
        last = net.history[-1]
        self.bar.set_postfix({key: last[key] for key in ("risk", "kl", "bound")}, refresh=False)
        self.bar.update(last["step"] - self.bar.n)


def run(trainer: Trainer, before_round: Callable[[], None]) -> History:
    callbacks, verbose = trainer.settings.callbacks, trainer.settings.verbose
    n_steps, steps_per_batch = sum(trainer.rounds), trainer.rounds[0]
    with tqdm(total=n_steps, desc="meta-training", unit="step", disable=not verbose) as bar:
        net = _MetaNet(
            trainer.hyper,
            criterion=torch.nn.Identity,
            lr=trainer.settings.learning_rate,
            max_epochs=-(-len(trainer.rounds) // _ROUNDS_PER_EPOCH),
            batch_size=steps_per_batch,
            train_split=None,
            callbacks=[*callbacks, *([_Progress(bar)] if verbose else [])],
            verbose=verbose,
            device=None,
            trainer=trainer,
            hook=before_round,
        )
        try:
            history = net.fit(np.arange(steps_per_batch * _ROUNDS_PER_EPOCH)).history
        except _Interrupted as carrier:
            raise KeyboardInterrupt from carrier.__cause__
        finally:
            release(callbacks)
            net.__dict__.clear()  # it sits in reference cycles, and would keep the trainer alive
            trainer.after_gradients = lambda: None
    trainer.check_converged(history[0, "risk"])
    return history
