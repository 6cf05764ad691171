"""The exact hashes that estimators of format 1 kept. Their priors kept none."""

import hashlib
from dataclasses import dataclass

import numpy as np

from skmeta._runtime.hashing import owners, sum_by_task
from skmeta._seen.fingerprints import Rows, hash_labels
from skmeta._seen.memory import Memory, Sightings, is_unusual, twin_rate


@dataclass(frozen=True, eq=False)
class ExactHashes(Memory):
    """A meta-learner's hash of each task, or an adapted model's of each row."""

    hashes: np.ndarray
    classes: np.ndarray

    caveat = (
        "This was saved by a release that kept no record of single training rows. It assumes "
        "that the prior has seen none of the measured ones; fit again to have that checked."
    )

    def _hash_rows(self, rows: Rows) -> np.ndarray:
        codes = (np.asarray(rows.labels)[:, None] == hash_labels(self.classes)).argmax(1)
        with np.errstate(over="ignore"):
            values = np.column_stack([codes, rows.X]).astype(np.float32) + np.float32(0)
        digests = (hashlib.blake2b(row.tobytes(), digest_size=8).digest() for row in values)
        return np.frombuffer(b"".join(digests), dtype="<u8")

    def find(self, rows: Rows) -> Sightings:
        if not len(self.hashes):
            return Sightings.none(rows.sizes)
        copies = np.isin(sum_by_task(self._hash_rows(rows), rows.sizes), self.hashes)
        seen = copies[owners(rows.sizes)] & is_unusual(
            copies.sum(), len(copies), twin_rate(self.hashes)
        )
        return Sightings(seen, seen, copies)

    def comparable(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        return self._hash_rows(rows), self.hashes
