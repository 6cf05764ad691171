"""One model that several threads ask and teach, while it is renewed and saved."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib

from skmeta import GroupedClassifier
from skmeta.datasets import load_offers


def save(model: GroupedClassifier, path: Path) -> None:
    """Whatever happens, `path` holds the whole old file or the whole new one."""
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        with (draft := Path(folder) / path.name).open("wb") as file:
            joblib.dump(model, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)


def serve(row: int) -> bool:
    offer, answer = X[row : row + 1], y[row : row + 1]
    is_right = model.predict(offer)[0] == answer.item()
    model.partial_fit(offer, answer)
    return is_right


X, y = load_offers(return_X_y=True)
model = GroupedClassifier(groups="customer", random_state=0).fit(X[:4300], y[:4300])

with tempfile.TemporaryDirectory() as home, ThreadPoolExecutor(4) as threads:
    path = Path(home) / "model.joblib"
    model.forget(["c042"])  # this customer asked to be erased
    chores = threads.submit(model.refit), threads.submit(save, model, path)
    verdicts = list(threads.map(serve, range(4300, len(X))))
    for chore in chores:
        chore.result()
    save(model, path)
    loaded = joblib.load(path)

print(f"Served {len(verdicts)} offers, and {sum(verdicts)} predictions were right.")
print("The loaded model answers alike:", (loaded.predict(X) == model.predict(X)).all())
print(loaded.task_effects(["c001", "c002"]).set_index("customer").T.round(2))
