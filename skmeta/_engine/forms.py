from typing import Any


class FittedOnTasks(list):
    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)
