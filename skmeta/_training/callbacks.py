"""Which of skorch's callbacks can work in meta-training, and what they may keep of it."""

from typing import Any

import torch
from skorch import callbacks as skorch
from skorch.callbacks.scoring import ScoringBase

_REFUSED = {
    ScoringBase: "as a step makes no predictions to score. Monitor a key of history_ instead",
    skorch.ParamMapper: "as it cannot see the module. Freeze or initialise that beforehand",
    skorch.LoadInitState: "as fit always starts afresh. To go on from a network, pass it as module",
    skorch.InputShapeSetter: "as the network is built before training. Use module__x parameters",
}


def _given(callbacks: list[Any]) -> list[Any]:
    """skorch takes instances, classes, and (name, either) pairs."""
    given = [item[-1] if isinstance(item, tuple | list) else item for item in callbacks]
    if not all(issubclass(_kind(item), skorch.Callback) for item in given):
        raise ValueError(f"callbacks must be skorch callbacks; got {callbacks!r}.")
    return given


def _kind(item: Any) -> Any:
    return item if isinstance(item, type) else type(item)


def check(callbacks: list[Any]) -> None:
    for item in _given(callbacks):
        name = _kind(item).__name__
        for kind, reason in _REFUSED.items():
            if issubclass(_kind(item), kind):
                raise ValueError(f"The callback {name} cannot work here, {reason}.")
        instance = item() if isinstance(item, type) else item
        if getattr(instance, "f_pickle", None):
            raise ValueError(
                f"{name} cannot take f_pickle, as there is no model before fit returns. Save the "
                "fitted estimator with joblib."
            )
        if (monitor := getattr(instance, "monitor", None)) in ("valid_loss", "valid_loss_best"):
            raise ValueError(
                f"{name} monitors {monitor!r}, but there is no validation split. Pass "
                f"monitor={monitor.replace('valid', 'train')!r}."
            )


def watch_gradients(callbacks: list[Any]) -> bool:
    """Whether a callback has to run inside every step, which a CUDA graph would skip."""
    plain = skorch.Callback.on_grad_computed
    return any(_kind(item).on_grad_computed is not plain for item in _given(callbacks))


def release(callbacks: list[Any]) -> None:
    """Drop what skorch's own callbacks hold of the optimiser and the weights."""
    for item in _given(callbacks):
        for name, value in list(vars(item).items()) if not isinstance(item, type) else ():
            if name == "best_model_weights_" or isinstance(
                value, torch.optim.lr_scheduler.LRScheduler
            ):
                setattr(item, name, None)
