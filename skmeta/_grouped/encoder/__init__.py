"""The table's encoder: from a table's raw features to rows of numbers.

A grouped model uses it unless the user's `estimator` has transformers of its own. The rest of
`_grouped` imports only the names below, and calls only these members of a `TableEncoder`:

- to fit: `learn`, and `to_share` for the copy in `estimator_`;
- to transform: `encode`, `write_pooled_answers`, `get_feature_names_out` and `warn_of_new_values`;
- to ask about its input: `has_columns`, `find_columns`, `numeric_inputs`, `numbers_of`,
  `reads_as_text` and `takes_times_from`;
- to ask about its output: `width`, `origins`, `time_columns`, `text_columns` and
  `calendar_columns`;
- to forget tasks: `holds_categories` and `only_of`.

What the encoder learns from targets is cross-fitted. Each training task is in one of `N_FOLDS`
folds, and its rows are encoded from the other folds alone. Any other task has the fold
`NEW_TASK_FOLD`, and is encoded from all of them.
"""

from skmeta._grouped.encoder.clock import TimeColumn
from skmeta._grouped.encoder.effects import N_FOLDS, NEW_TASK_FOLD
from skmeta._grouped.encoder.kinds import holds_dates
from skmeta._grouped.encoder.table_encoder import RawFeatures, TableEncoder, TrainingTargets

__all__ = [
    "NEW_TASK_FOLD",
    "N_FOLDS",
    "RawFeatures",
    "TableEncoder",
    "TimeColumn",
    "TrainingTargets",
    "holds_dates",
]
