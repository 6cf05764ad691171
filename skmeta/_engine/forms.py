from collections.abc import Iterable
from typing import Any

from skmeta._seen import transformed


class FittedOnTasks(list):
    """Tasks from a `TaskWise` that was fitted on them. They are reported as they are unpickled."""

    def extend(self, tasks: Iterable[Any]) -> None:
        super().extend(batch := list(tasks))
        if (rows := transformed.as_rows(batch)) is not None:
            transformed.report(transformed.memory_of(rows))

    def append(self, task: Any) -> None:
        self.extend([task])

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)
