"""Training a pretrained model's top layers on labelled rows, and judging whether that helped.

`tune` sets classes or rows aside, and trains on the others with the supervised contrastive loss of
Khosla et al. (2020). It keeps the result only if the rows that were set aside then find their own
class better. Of a text that is too long for the model, it reads the beginning.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.preprocessing import normalize
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from tqdm.auto import tqdm

from skmeta._data.forms import is_missing
from skmeta._pretrained.inputs import QUIET_SECONDS, Row
from skmeta._pretrained.layers import SplitModel, Weights
from skmeta._runtime.device import to_device, to_numpy
from skmeta._runtime.warn import warn

# A step contrasts this many rows of this many classes. With fewer classes, each gives more rows.
_ROWS_PER_STEP = 64
_CLASSES_PER_STEP = 16
# The model is to learn what tells classes apart, and not these very classes, so training is short.
_MAX_STEPS = 130
# A small pool gets fewer steps, so that a row is drawn about this often at most.
_MAX_EPOCHS = 10
# Adam moves every weight by about its rate, so a wider layer's output moves further. The rate is
# this number over the embedding's width, which is 4e-4 for a width of 384.
_RATE_TIMES_WIDTH = 0.15
_TEMPERATURE = 0.1  # of the cosines in the loss, as in Khosla et al.
# A step's rows run in groups of like length, which need little padding.
_ROWS_PER_GROUP = 16
# Once the stored states take this much memory, training goes on with the rows that it has.
_MAX_STATE_BYTES = 2**30
# For its gradient, each layer keeps some 20 times its input. If a step's states are larger than
# this, the layers keep nothing, and run again on one group at a time.
_MAX_STEP_BYTES = 2**24

_VALIDATION_SHARE = 0.2
# Fewer classes than this say too little about other classes.
_MIN_VALIDATION_CLASSES = 3
# Validation compares every row with every other. This many show a gain of under one point.
_MAX_VALIDATION_ROWS = 1000
_MAX_VALIDATION_CLASSES = 100
# A gain of fewer standard errors than this may be luck.
_MIN_STANDARD_ERRORS = 2


class LabelledClass(NamedTuple):
    """The distinct rows of one class, and the row that describes it, if there is one."""

    rows: list[Row]
    description: Row | None = None

    @property
    def size(self) -> int:
        return len(self.rows) + (self.description is not None)


@dataclass(frozen=True)
class Tuning:
    """What `tune` found. `weights` is empty if tuning was dropped."""

    weights: dict[str, np.ndarray]
    gain: float  # in mean average precision on the validation rows; NaN if there were too few
    scale: float = 0.0  # of the tuned embedding, in `added`


def classes_of(rows: list[Row], y: Any, descriptions: Mapping[Any, Row]) -> list[LabelledClass]:
    """Group the distinct rows by label. A row with several labels takes its most frequent one."""
    votes: dict[Row, Counter] = defaultdict(Counter)
    for row, label in zip(rows, _checked_labels(y, len(rows)), strict=True):
        votes[row][label] += 1
    rows_of_label = defaultdict(list)
    for row, counts in votes.items():
        [(label, _)] = counts.most_common(1)
        rows_of_label[label].append(row)
    return [
        LabelledClass(
            rows=[row for row in members if row != descriptions.get(label)],
            description=descriptions.get(label),
        )
        for label, members in rows_of_label.items()
    ]


def _checked_labels(y: Any, n_rows: int) -> list[Any]:
    labels = np.asarray(y, dtype=object)
    if labels.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"Tuning needs one class label for each of the {n_rows} rows, but y has the shape "
            f"{labels.shape}."
        )
    for row, label in enumerate(labels.flat):
        is_fraction = isinstance(label, float | np.floating) and not float(label).is_integer()
        if is_missing(label) or is_fraction:
            raise ValueError(
                f"Tuning needs class labels, but y is {label} in row {row}. Leave out rows with "
                "no label. For a target of numbers, use tune_layers=0."
            )
    return list(labels.flat)


def tune(
    model: SplitModel,
    classes: list[LabelledClass],
    validation: list[LabelledClass],
    *,
    seed: int,
    batch_size: int,
) -> Tuning:
    """Train the top layers on `classes`. `validation` has other classes to judge on, or none.

    `batch_size` is the most rows that go through the model at once.
    """
    rng = np.random.default_rng(seed)
    training, judged = _split(classes, validation, rng)
    if len(training) < 2 or len(judged) < 2:
        warn(
            "The encoder was not tuned, as there are too few rows to train on some and validate on "
            "others. Pass at least two classes with four different rows each, or use "
            "tune_layers=0."
        )
        return Tuning(weights={}, gain=math.nan)

    weights = _train(model, training, rng, group_size=min(batch_size, _ROWS_PER_GROUP))
    code_of_row = _sample(judged, rng)
    rows = sorted(code_of_row, key=lambda row: row.length)
    codes = np.array([code_of_row[row] for row in rows])
    pretrained, tuned = _embed_both_ways(model, rows, weights, batch_size)
    if not _spread(tuned) > 0:  # training has diverged, or has made all rows alike
        return Tuning(weights={}, gain=math.nan)

    # Some models put all rows close together, and tuning spreads them out. Unless it is scaled
    # down to the same spread, the tuned embedding would drown the pretrained one.
    scale = min(1.0, _spread(pretrained) / _spread(tuned))
    before = average_precisions(pretrained, codes)
    gains = average_precisions(added(pretrained, tuned, scale), codes) - before
    standard_error = gains.std(ddof=1) / math.sqrt(len(gains))
    if gains.mean() <= _MIN_STANDARD_ERRORS * standard_error:
        return Tuning(weights={}, gain=float(gains.mean()))
    arrays = {name: to_numpy(values) for name, values in weights.items()}
    return Tuning(weights=arrays, gain=float(gains.mean()), scale=scale)


def added(pretrained: np.ndarray, tuned: np.ndarray, scale: float) -> np.ndarray:
    """Return a tuned encoder's embeddings, which have unit length.

    The pretrained part keeps what the model knew of differences that training did not need.
    """
    return normalize(pretrained + scale * tuned)


def _spread(embeddings: np.ndarray) -> float:
    """Return the root mean square distance of the embeddings from their mean."""
    return math.sqrt(embeddings.var(axis=0).sum())


def _split(
    classes: list[LabelledClass], validation: list[LabelledClass], rng: np.random.Generator
) -> tuple[list[LabelledClass], list[list[Row]]]:
    """Return the classes to train on, and the rows of each class to judge on.

    Every class in either has two rows or more, as a row is compared with the others of its class.
    """
    classes = [each for each in _shuffled(classes, rng) if each.size >= 2]
    seen = {row for each in classes for row in (*each.rows, each.description)}
    unseen = [[row for row in each.rows if row not in seen] for each in validation]
    judged = [rows for rows in unseen if len(rows) >= 2]
    if len(judged) >= _MIN_VALIDATION_CLASSES:
        return classes, judged

    can_judge = [each for each in classes if len(each.rows) >= 2]
    set_aside = can_judge[: int(_VALIDATION_SHARE * len(classes))]
    if len(set_aside) >= _MIN_VALIDATION_CLASSES:
        ids = set(map(id, set_aside))
        return [each for each in classes if id(each) not in ids], [each.rows for each in set_aside]

    training, judged = [], []
    for each in classes:
        rows = _shuffled(each.rows, rng)
        n_left_out = max(2, int(_VALIDATION_SHARE * len(rows))) if each.size >= 4 else 0
        training.append(each._replace(rows=rows[n_left_out:]))
        judged.append(rows[:n_left_out])
    return training, [rows for rows in judged if rows]


def _shuffled(items: list[Any], rng: np.random.Generator) -> list[Any]:
    return [items[index] for index in rng.permutation(len(items))]


def _drawn(items: list[Any], size: int, rng: np.random.Generator) -> list[Any]:
    """Draw `size` different items, or all if there are fewer."""
    return [items[index] for index in rng.choice(len(items), min(size, len(items)), replace=False)]


def _sample(classes: list[list[Row]], rng: np.random.Generator) -> dict[Row, int]:
    """Draw the rows to judge on, each with the number of its class."""
    classes = _drawn(classes, _MAX_VALIDATION_CLASSES, rng)
    n_each = _MAX_VALIDATION_ROWS // len(classes)
    return {row: code for code, rows in enumerate(classes) for row in _drawn(rows, n_each, rng)}


def _draw_step(classes: list[LabelledClass], rng: np.random.Generator) -> list[tuple[Row, int]]:
    """Draw one step's rows, each with the number of its class. A description is always drawn."""
    chosen = _drawn(classes, _CLASSES_PER_STEP, rng)
    n_each = _ROWS_PER_STEP // len(chosen)
    step = []
    for code, each in enumerate(chosen):
        rows = [] if each.description is None else [each.description]
        rows += _drawn(each.rows, n_each - len(rows), rng)
        step += [(row, code) for row in rows]
    return step


def _in_groups(rows: list[Row], size: int) -> Iterator[list[Row]]:
    return (rows[start : start + size] for start in range(0, len(rows), size))


def _train(
    model: SplitModel, classes: list[LabelledClass], rng: np.random.Generator, group_size: int
) -> Weights:
    """Return the top layers' weights after training. With no dropout, torch draws nothing."""
    weights = {name: values.clone().requires_grad_() for name, values in model.pretrained.items()}
    optimizer = torch.optim.AdamW(weights.values())
    n_rows = sum(each.size for each in classes)
    n_steps = min(_MAX_STEPS, math.ceil(_MAX_EPOCHS * n_rows / min(n_rows, _ROWS_PER_STEP)))
    store = _StateStore(model, group_size)

    for _ in tqdm(range(n_steps), desc="tuning", unit="step", delay=QUIET_SECONDS):
        step = sorted(_draw_step(classes, rng), key=lambda pair: pair[0].length)
        rows, codes = [row for row, _ in step], np.array([code for _, code in step])
        store.add(rows)
        with torch.enable_grad():
            embeddings = store.embed(rows, weights)
            loss = contrastive_loss(embeddings, to_device(codes, embeddings.device))
        optimizer.zero_grad()
        # Without `inputs`, gradients would be written on the model that the process shares.
        loss.backward(inputs=list(weights.values()))
        optimizer.param_groups[0]["lr"] = _RATE_TIMES_WIDTH / embeddings.shape[1]
        optimizer.step()
        if store.n_bytes >= _MAX_STATE_BYTES:
            classes = store.only_stored(classes)
    return weights


class _StateStore:
    """The states of the rows that training has drawn, so that the lower layers see a row once."""

    def __init__(self, model: SplitModel, group_size: int) -> None:
        self._model = model
        self._group_size = group_size
        self._state_of_row: dict[Row, Tensor] = {}
        self.n_bytes = 0

    def add(self, rows: list[Row]) -> None:
        new_rows = [row for row in dict.fromkeys(rows) if row not in self._state_of_row]
        for group in _in_groups(new_rows, self._group_size):
            states = self._model.states([row.read() for row in group])
            self._state_of_row.update(zip(group, states, strict=True))
            self.n_bytes += sum(state.nbytes for state in states)

    def embed(self, rows: list[Row], weights: Weights) -> Tensor:
        """Return the stored rows' embeddings under `weights`: (n_rows, n_features)."""
        finish = self._model.finish
        if sum(self._state_of_row[row].nbytes for row in rows) > _MAX_STEP_BYTES:
            finish = partial(checkpoint, finish, use_reentrant=False, preserve_rng_state=False)
        embeddings = []
        for group in _in_groups(rows, self._group_size):
            texts = [row.read() for row in group if not row.is_image]
            states = [self._state_of_row[row] for row in group]
            embeddings.append(finish(texts, states, weights))
        return torch.cat(embeddings)

    def only_stored(self, classes: list[LabelledClass]) -> list[LabelledClass]:
        """Cut the classes down to their stored rows, and leave out those with too few."""
        stored = (
            each._replace(rows=[row for row in each.rows if row in self._state_of_row])
            for each in classes
        )
        return [each for each in stored if each.size >= 2]


def contrastive_loss(embeddings: Tensor, codes: Tensor) -> Tensor:
    """Return the mean of -log P(a row picks this other row), over pairs of rows of one class.

    A row picks among all other rows, by a softmax of the cosines. `embeddings` has the shape
    (n_rows, n_features), with rows of unit length, and `codes` has their classes.
    """
    is_itself = torch.eye(len(codes), dtype=torch.bool, device=codes.device)
    logits = (embeddings @ embeddings.T / _TEMPERATURE).masked_fill(is_itself, -torch.inf)
    is_pair = (codes[:, None] == codes) & ~is_itself
    return -logits.log_softmax(dim=1)[is_pair].mean()


def _embed_both_ways(
    model: SplitModel, rows: list[Row], weights: Weights, batch_size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the validation rows' pretrained embeddings, and their tuned ones."""
    groups = list(_in_groups(rows, batch_size))
    pairs = [
        model.embed_both_ways([row.read() for row in group], weights)
        for group in tqdm(groups, desc="validating", unit="batch", delay=QUIET_SECONDS)
    ]
    pretrained, tuned = map(np.concatenate, zip(*pairs, strict=True))
    return pretrained, tuned


def average_precisions(embeddings: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Score how well each row's cosines rank the rows of its class before all others.

    It goes by ranks, so it does not favour embeddings that are merely spread out further.
    """
    cosines = embeddings @ embeddings.T
    np.fill_diagonal(cosines, -np.inf)
    nearest_first = np.argsort(-cosines, axis=1)[:, :-1]  # the last is the row itself
    is_hit = codes[nearest_first] == codes[:, None]
    precisions = is_hit.cumsum(axis=1) / np.arange(1, len(codes))
    return (precisions * is_hit).sum(axis=1) / is_hit.sum(axis=1)
