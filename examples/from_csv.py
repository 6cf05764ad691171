"""The main job on your own CSV, which has a task column and a label column.

    python examples/from_csv.py data.csv --task customer --label accepted

Every other column is a feature. Without a file, it runs on made-up customers. It needs pandas.
"""

import argparse
import sys
import warnings

import pandas as pd
from sklearn.model_selection import train_test_split

from skmeta import GroupedClassifier, GroupedRegressor
from skmeta.datasets import make_linear_tasks


def main(table: pd.DataFrame, task: str, label: str, kind: str | None) -> None:
    if missing := [name for name in (task, label) if name not in table]:
        raise ValueError(f"There is no column {missing[0]!r}, only {list(table)}.")
    X, y = table.drop(columns=label), table[label]
    if kind is None:
        kind = "numbers" if pd.to_numeric(y, errors="coerce").nunique() > 10 else "classes"
    if y.isna().any():
        raise ValueError(f"Line {y.index[y.isna()][0] + 2} has no {label!r}. Is it a total?")
    y = pd.to_numeric(y) if kind == "numbers" else y
    if kind == "classes" and y.nunique() > len(y) / 2:
        raise ValueError(f"Most values of {label!r} differ, but are not numbers: {y.iloc[0]!r}.")
    X, X_later, y, y_later = train_test_split(X, y, random_state=0)

    estimator = {"classes": GroupedClassifier, "numbers": GroupedRegressor}[kind]
    model = estimator(groups=task, random_state=0).fit(X, y)
    name = "Accuracy" if kind == "classes" else "R²"
    print(f"{name} on other rows of {model.n_tasks_} tasks: {model.score(X_later, y_later):.3f}")
    print("\nFor those tasks:", model.certify(X_later, y_later), sep="\n")
    print("\nFor new tasks:", model.certificate_, sep="\n")


def read(path: str | None, task: str, label: str, **options: str) -> pd.DataFrame:
    if path is None:
        tasks = enumerate(make_linear_tasks(120, 30, spread=0.7, noise=0.05, random_state=0))
        frames = (
            pd.DataFrame(X).add_prefix("x").assign(**{task: i, label: y}) for i, (X, y) in tasks
        )
        return pd.concat(frames)
    table = pd.read_csv(
        path, converters={task: str}, index_col=False, skipinitialspace=True, **options
    )
    # Spreadsheets leave empty rows and columns behind, and people leave spaces.
    table = table.rename(columns=str.strip).replace(r"^\s+|\s+$", "", regex=True).replace("", None)
    return table.dropna(how="all").dropna(axis=1, how="all")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("path", nargs="?", help="a CSV file with a header row")
    parser.add_argument("--task", default="task", help="the column of task ids")
    parser.add_argument("--label", default="label", help="the column to predict")
    parser.add_argument("--kind", choices=["classes", "numbers"], help="numbers, if over 10 differ")
    parser.add_argument("--sep", default=",", help="the character between columns")
    parser.add_argument("--decimal", default=".", help="the decimal mark")
    parser.add_argument("--thousands", help="the mark between thousands")
    parser.add_argument("--encoding", default="utf-8")
    args = vars(parser.parse_args())
    warnings.simplefilter("error", pd.errors.ParserWarning)  # pandas would drop surplus cells
    warnings.filterwarnings("error", "Column .* is nearly all numbers")
    try:
        target_kind = args.pop("kind")
        main(read(**args), args["task"], args["label"], target_kind)
    except (OSError, ValueError, UserWarning, pd.errors.ParserWarning) as error:
        sys.exit(f"error: {error}\nSee --help for the column names and the file's format.")
