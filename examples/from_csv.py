"""The main job on your own CSV, which has a task column and a label column.

    python examples/from_csv.py data.csv --task customer --label accepted

Every other column is a feature. Without a file, it runs on made-up customers. It needs pandas.
"""

import argparse
import sys
import warnings

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from skmeta import PACBayesMetaClassifier, TaskWise, adapt, certify, split_tasks
from skmeta.datasets import make_linear_tasks
from skmeta.metrics import make_task_scorer


def made_up_table(task: str, label: str) -> pd.DataFrame:
    tasks = make_linear_tasks(120, 30, spread=0.7, noise=0.05, random_state=0)
    return pd.concat(
        pd.DataFrame(X).add_prefix("x").assign(**{task: i, label: np.where(y, "yes", "no")})
        for i, (X, y) in enumerate(tasks)
    )


def make_encoder(features: pd.DataFrame) -> ColumnTransformer:
    numbers = list(features.select_dtypes("number"))
    text = [name for name in features if name not in numbers]
    print(f"{len(numbers)} numeric columns; read as categories: {text or 'none'}")
    one_hot = OneHotEncoder(handle_unknown="ignore", max_categories=50, sparse_output=False)
    return ColumnTransformer(
        [("numbers", SimpleImputer(keep_empty_features=True), numbers), ("text", one_hot, text)]
    )


def main(table: pd.DataFrame, task: str, label: str) -> None:
    tasks = split_tasks(table, y=label, groups=task)
    if len(tasks) < 4:
        raise ValueError(f"Column {task!r} has {len(tasks)} different ids; this needs at least 4.")
    known, new = train_test_split(tasks, test_size=0.25, random_state=0)
    encoder = make_encoder(tasks[0][0])

    # The encoder sees every task that fit gets, so the new tasks do the certifying.
    meta = PACBayesMetaClassifier(holdout=0, random_state=0)
    pipe = make_pipeline(TaskWise(encoder), meta).fit(known)
    pooled = make_pipeline(encoder, StandardScaler(), LogisticRegression(max_iter=1000))
    pooled.fit(*(pd.concat(parts) for parts in zip(*known, strict=True)))

    print(f"Accuracy on {len(new)} new tasks, after learning from {len(known)}:")
    print(f"  {make_task_scorer(n_repeats=3)(pipe, new):.1%}  adapting on half of each task's rows")
    print(f"  {np.mean([pooled.score(X, y) for X, y in new]):.1%}  one pooled logistic regression")
    print("\nFor the procedure:", certify(pipe, new, method="holdout"), sep="\n")
    print("\nFor one adapted model:", adapt(pipe, new[0])[-1].certificate_, sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("path", nargs="?", help="a CSV file with a header row")
    parser.add_argument("--task", default="task", help="the column of task ids")
    parser.add_argument("--label", default="label", help="the column to predict")
    parser.add_argument("--sep", default=",", help="the character between columns")
    parser.add_argument("--decimal", default=".", help="the decimal mark")
    parser.add_argument("--encoding", default="utf-8")
    args = parser.parse_args()
    warnings.simplefilter("error", pd.errors.ParserWarning)  # pandas would drop surplus cells
    try:
        if args.path is None:
            data = made_up_table(args.task, args.label)
        else:
            options = {name: getattr(args, name) for name in ("sep", "decimal", "encoding")}
            data = pd.read_csv(args.path, dtype={args.task: str}, index_col=False, **options)
        main(data, args.task, args.label)
    except (OSError, ValueError, pd.errors.ParserWarning) as error:
        sys.exit(f"error: {error}\nSee --help for the column names and the file's format.")
