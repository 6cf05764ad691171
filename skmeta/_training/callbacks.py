"""Refusing the skorch callbacks that cannot work in meta-training, and cleaning up after the rest.

Each function takes the estimator's parameter `callbacks` as the user gave it. `fit_prior` calls
`check` and `watch_gradients` before training, and `skorch_loop` calls `release` after it.
"""

from typing import Any

from skorch import callbacks as skorch
from skorch.callbacks.scoring import ScoringBase
from torch.optim.lr_scheduler import LRScheduler

# Each class of callback that is refused, with the end of the error message.
_REFUSED = {
    ScoringBase: "as training makes no predictions to score. Monitor a key of history_ instead",
    skorch.ParamMapper: (
        "as callbacks have no access to the module. Freeze or initialise the module's weights "
        "before you call fit"
    ),
    skorch.LoadInitState: (
        "as fit always starts afresh. To continue from a trained network, pass that network as "
        "module"
    ),
    skorch.InputShapeSetter: (
        "as the network is built before training. Set the module's sizes with parameters such as "
        "module__n_features"
    ),
}


def check(callbacks: list[Any]) -> None:
    """Raise a ValueError that names the first callback that could not work."""
    for callback in _without_names(callbacks):
        callback_class = _class_of(callback)
        name = callback_class.__name__
        for refused_class, reason in _REFUSED.items():
            if issubclass(callback_class, refused_class):
                raise ValueError(f"The callback {name} cannot work here, {reason}.")

        # Only an instance shows the defaults of a class, such as what it monitors.
        instance = callback() if isinstance(callback, type) else callback
        if getattr(instance, "f_pickle", None):
            raise ValueError(
                f"{name} cannot take f_pickle, as there is no model before fit returns. Save the "
                "fitted estimator with joblib."
            )
        monitor = getattr(instance, "monitor", "")
        if monitor in ("valid_loss", "valid_loss_best"):
            raise ValueError(
                f"{name} monitors {monitor!r}, but there is no validation split. Pass "
                f"monitor={monitor.replace('valid', 'train')!r}."
            )


def watch_gradients(callbacks: list[Any]) -> bool:
    """Whether a callback has to run inside every step, which a CUDA graph would skip."""
    return any(
        _class_of(callback).on_grad_computed is not skorch.Callback.on_grad_computed
        for callback in _without_names(callbacks)
    )


def release(callbacks: list[Any]) -> None:
    """Drop what skorch's own callbacks hold of the optimiser and the weights.

    The callbacks stay among the estimator's parameters, so whatever they hold would be saved too.
    """
    for callback in _without_names(callbacks):
        if isinstance(callback, type):
            continue
        for attribute, value in list(vars(callback).items()):
            if attribute == "best_model_weights_" or isinstance(value, LRScheduler):
                setattr(callback, attribute, None)


def _without_names(callbacks: list[Any]) -> list[Any]:
    """The callbacks as instances or classes. skorch also takes pairs (name, callback)."""
    unnamed = [entry[-1] if isinstance(entry, tuple | list) else entry for entry in callbacks]
    if not all(issubclass(_class_of(callback), skorch.Callback) for callback in unnamed):
        raise ValueError(f"callbacks must be skorch callbacks; got {callbacks!r}.")
    return unnamed


def _class_of(callback: Any) -> Any:
    return callback if isinstance(callback, type) else type(callback)
