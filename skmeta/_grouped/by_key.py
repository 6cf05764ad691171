"""`ByKey`: a record of arrays with an entry for each task, found by the task's key.

Like the store of rows, it never changes, and lies in a few *layers* that are sorted by key. New
entries make a new layer, which hides the older entries of their keys. The last two layers merge
while they are of like size. So setting one entry takes the same time however many there are.
"""

from dataclasses import dataclass
from typing import Generic, NamedTuple

import numpy as np

from skmeta._learners.states import Record, joined, take
from skmeta._runtime.hashing import sorted_unique


def find(keys: np.ndarray, *, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each key's index `among` one or more rising keys, and whether it is really there."""
    nearest = among[:-1].searchsorted(keys)
    return nearest, among[nearest] == keys


class Layer(NamedTuple, Generic[Record]):
    keys: np.ndarray  # rising, and at least one
    entries: Record

    def find(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Mark the keys that are here, and give the indices of those."""
        nearest, is_here = find(keys, among=self.keys)
        return is_here, nearest[is_here]

    def merged_with(self, later: "Layer[Record]") -> "Layer[Record]":
        keys = sorted_unique(np.concatenate([self.keys, later.keys]))
        own_places, later_places = keys.searchsorted(self.keys), keys.searchsorted(later.keys)
        arrays = []
        for own, of_later in zip(self.entries, later.entries, strict=True):
            array = np.empty((len(keys), *own.shape[1:]), own.dtype)
            array[own_places] = own
            array[later_places] = of_later
            arrays.append(array)
        return Layer(keys, type(self.entries)(*arrays))


@dataclass(frozen=True, eq=False)
class ByKey(Generic[Record]):
    layers: tuple[Layer[Record], ...] = ()  # the oldest first

    def get(self, keys: np.ndarray) -> tuple[np.ndarray, Record | None]:
        """The indices of the `keys` that have an entry, in any order, and those entries if any."""
        missing = np.arange(len(keys))
        indices, parts = [], []
        for layer in reversed(self.layers):
            is_here, places = layer.find(keys[missing])
            if not len(places):
                continue
            parts.append(take(layer.entries, places))
            if len(places) == len(keys):
                return missing, parts[0]
            indices.append(missing[is_here])
            missing = missing[~is_here]
        if not parts:
            return missing[:0], None
        return np.concatenate(indices), joined(parts)

    def plus(self, keys: np.ndarray, entries: Record) -> "ByKey[Record]":
        """With these `entries` for these rising `keys`."""
        if not len(keys):
            return self
        layers = [*self.layers, Layer(keys, entries)]
        while len(layers) > 1 and 2 * len(layers[-1].keys) > len(layers[-2].keys):
            layers[-2:] = [layers[-2].merged_with(layers[-1])]
        return ByKey(tuple(layers))

    def without(self, keys: np.ndarray) -> "ByKey[Record]":
        """With the entries of these `keys` erased, hidden ones too."""
        layers = []
        for layer in self.layers:
            _, places = layer.find(keys)
            if len(places):
                stays = np.delete(np.arange(len(layer.keys)), places)
                layer = Layer(layer.keys[stays], take(layer.entries, stays))
            if len(layer.keys):
                layers.append(layer)
        return ByKey(tuple(layers))

    def to_state(self) -> list[dict[str, np.ndarray]]:
        return [{"keys": keys, **entries._asdict()} for keys, entries in self.layers]  # type: ignore[attr-defined]

    @classmethod
    def from_state(cls, state: list[dict], record: type[Record]) -> "ByKey[Record]":
        layers = []
        for arrays in map(dict, state):
            keys = arrays.pop("keys")
            layers.append(Layer(keys, record(**arrays)))
        return cls(tuple(layers))
