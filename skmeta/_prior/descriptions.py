"""Classes that are described in words: the parameter `class_descriptions`.

A *description* is a row, such as a text, that stands for a class. A prior carries the setting, and
`with_descriptions` puts the checked descriptions beside the tasks' rows. The class-symmetric head
then adds those of the classes among the rows that it solves. So a model that may learn from only
some rows never hears of the others' classes, and no certificate counts a description as a row.
"""

import copy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from skmeta._data.forms import RawTask
from skmeta._data.rows import Rows

Setting = str | Mapping[Any, Any] | None  # "labels", a mapping from label to row, or none
# From a list of descriptions to checked rows, by way of the prior's transformers.
CheckRows = Callable[[list[Any]], np.ndarray]


def checked_setting(setting: Any, *, are_shared: bool) -> Setting:
    """The setting, with a copy of any mapping. `are_shared` says whether tasks share classes."""
    if setting is None:
        return None
    if are_shared:
        raise ValueError(
            "class_descriptions is for tasks with their own classes. Set shared_classes=False, or "
            "leave class_descriptions out."
        )
    if isinstance(setting, Mapping):
        return copy.deepcopy(dict(setting))
    if isinstance(setting, str) and setting == "labels":
        return setting
    raise ValueError(
        f'class_descriptions must be "labels", or a dict from each label to a row; got {setting!r}.'
    )


def descriptions_of(setting: Setting, labels: Iterable[Any]) -> dict[Any, Any]:
    """The description of each of these labels that has one."""
    if setting is None:
        return {}
    if isinstance(setting, Mapping):
        return {label: setting[label] for label in labels if label in setting}
    descriptions = {}
    for label in labels:
        if not isinstance(label, str):
            raise ValueError(
                f'class_descriptions="labels" reads each label as a text, but {label!r} is not a '
                "string. Pass a dict from each label to its description."
            )
        descriptions[label] = label.replace("_", " ")
    return descriptions


def labels_of(tasks: Iterable[RawTask]) -> tuple[list[Any], np.ndarray]:
    """The tasks' distinct labels as they first appear, and each row's index among those."""
    code_of: dict[Any, int] = {}
    labels = (label for _, y in tasks for label in np.asarray(y).ravel().tolist())
    codes = np.array([code_of.setdefault(label, len(code_of)) for label in labels], dtype=int)
    return list(code_of), codes


def checked_descriptions(descriptions: Mapping[Any, Any], check_rows: CheckRows) -> np.ndarray:
    try:
        return check_rows(list(descriptions.values()))
    except (ValueError, TypeError, AttributeError) as error:
        raise ValueError(
            "class_descriptions must hold rows like those of X. If the descriptions are texts, use "
            "a preprocessor that reads a list of texts, such as PretrainedEncoder. Reading them "
            f"failed with: {error}"
        ) from error


def with_descriptions(
    rows: Rows, tasks: Iterable[RawTask], setting: Setting, check_rows: CheckRows
) -> Rows:
    """The checked `rows` of these `tasks`, with the descriptions of their classes."""
    if not setting:
        return rows
    labels, codes = labels_of(tasks)
    descriptions = descriptions_of(setting, labels)
    if not descriptions:
        return rows
    table = np.full((len(labels), *rows.X.shape[1:]), np.nan)
    table[[label in descriptions for label in labels]] = checked_descriptions(
        descriptions, check_rows
    )
    return replace(rows, label=codes, descriptions=table)


def note_on(setting: Setting) -> str:
    """What a certificate about new tasks says of the setting that it measured."""
    if not setting:
        return "The certificate does not cover adapting with class_descriptions."
    measured = (
        'class_descriptions="labels"'
        if isinstance(setting, str)
        else "the class_descriptions that the meta-learner had in fit"
    )
    return (
        f"The certificate was measured with {measured}. It does not cover adapting with other "
        "descriptions, or without any."
    )
