"""One model that several threads ask and teach, while it is watched, renewed and saved."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib

from skmeta import GroupedClassifier, Monitor
from skmeta.datasets import load_offers


def save(model: GroupedClassifier | Monitor, path: Path) -> None:
    """Whatever happens, `path` holds the whole old file or the whole new one."""
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        with (draft := Path(folder) / path.name).open("wb") as file:
            joblib.dump(model, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)


def serve(row: int) -> None:
    offer, answer = X[row : row + 1], y[row : row + 1]
    monitor.update(answer, model.predict(offer))  # before the model learns the answer
    model.partial_fit(offer, answer)


X, y = load_offers(return_X_y=True)
model = GroupedClassifier(groups="customer", random_state=0).fit(X[:4300], y[:4300])
monitor = Monitor(level=0.35)  # the highest error that this service accepts

with tempfile.TemporaryDirectory() as home, ThreadPoolExecutor(4) as threads:
    path = Path(home) / "model.joblib"
    model.forget(["c042"])  # this customer asked to be erased
    chores = threads.submit(model.refit), threads.submit(save, model, path)
    list(threads.map(serve, range(4300, len(X))))
    for chore in chores:
        chore.result()
    save(model, path)
    save(monitor, Path(home) / "monitor.joblib")
    loaded = joblib.load(path)

print(monitor)
print("The loaded model answers alike:", (loaded.predict(X) == model.predict(X)).all())
print(loaded.task_effects(["c001", "c002"]).set_index("customer").T.round(2))
