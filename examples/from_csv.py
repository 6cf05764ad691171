"""Learn from your own CSV file, and write predictions for the rows whose label is blank.

    python examples/from_csv.py data.csv --task customer --label accepted

Every other column is a feature. Without a file, it runs on simulated offers.
"""

import argparse
import csv
import re
import sys
import warnings
from pathlib import Path

import pandas as pd
from sklearn.base import clone
from sklearn.model_selection import train_test_split

from skmeta import GroupedClassifier, GroupedRegressor

OFFERS = Path(__file__).parent / "data" / "offers.csv"
LAYOUT = "Name the separator with --sep, and skip a title or a sep= line with --skip-lines."
NUMBERS = "For numbers such as 1.234,5 use --decimal and --thousands, and leave units out."


def read(args: argparse.Namespace) -> pd.DataFrame:
    """The cells as text. "NA" and "None" are text like any other."""
    try:
        cells = pd.read_csv(
            args.path,
            sep=args.sep,
            encoding=args.encoding,
            skiprows=args.skip_lines,
            header=None,
            dtype=str,
            keep_default_na=False,
            skipinitialspace=True,
            engine="python",
        )
    except UnicodeError:
        raise ValueError(
            f"The file is not {args.encoding} text. Use --encoding, such as cp1252 or utf-16."
        ) from None
    except (pd.errors.ParserError, csv.Error) as error:
        raise ValueError(f"The lines do not form one table ({error}). {LAYOUT}") from None
    cells = cells.fillna("").map(str.strip)
    cells = cells[(cells != "").any(axis=1)]
    names, rows = cells.iloc[0], cells[(cells != cells.iloc[0]).any(axis=1)]
    # A column without a name is a saved index, or one that a spreadsheet left behind.
    return rows.loc[:, names != ""].set_axis(names[names != ""], axis=1).reset_index(drop=True)


def column(table: pd.DataFrame, name: str, option: str) -> str:
    found = [each for each in table if each.casefold() == name.strip().casefold()]
    if not found:
        raise ValueError(f"{option} is {name!r}, but the columns are {list(table)}. {LAYOUT}")
    if len(found) > 1:
        raise ValueError(f"{len(found)} columns are called {name!r}. Rename or delete the others.")
    return found[0]


def tidy(cells: pd.Series, decimal: str, thousands: str) -> pd.Series:
    """Numbers in Python's spelling, and each text in its commonest one, so that y is Y."""
    cells = cells.str.normalize("NFKC")
    groups = rf"\d{{1,3}}(?:{re.escape(thousands)}\d{{3}})+|" if thousands else ""
    is_number = cells.str.fullmatch(rf"[-+]?(?:{groups}\d*)(?:{re.escape(decimal)}\d+)?")
    cells = cells.mask(is_number, cells.str.replace(thousands, "").str.replace(decimal, "."))
    keys = cells.str.casefold().str.split().str.join(" ").str.rstrip(".")
    commonest = cells.map(cells.value_counts()).groupby(keys).transform("idxmax")
    return cells[commonest].set_axis(cells.index)


def targets(labels: pd.Series, kind: str | None) -> tuple[pd.Series, type]:
    numbers = pd.to_numeric(labels, errors="coerce")
    if kind is None:
        is_numeric = numbers.nunique() > 10 or labels.str.fullmatch(r"-?\d+,\d+").any()
        kind = "numbers" if is_numeric else "classes"
    if kind == "classes":
        return (numbers if (numbers % 1 == 0).all() else labels), GroupedClassifier
    if numbers.isna().any():
        raise ValueError(
            f"The label {labels[numbers.isna()].iloc[0]!r} is no number. {NUMBERS} Leave unknown "
            "labels blank, or use --kind classes."
        )
    return numbers, GroupedRegressor


def as_text(cell: object) -> object:
    """A spreadsheet would run a cell that starts like a formula."""
    is_formula = isinstance(cell, str) and re.match(r"[=@]|[-+](?![\d.,]+$)", cell)
    return f"'{cell}" if is_formula else cell


def main(args: argparse.Namespace) -> None:
    table = read(args)
    task, label = column(table, args.task, "--task"), column(table, args.label, "--label")
    if table.columns.has_duplicates:
        column(table, table.columns[table.columns.duplicated()][0], "a column")
    if (is_odd := table[task].str.fullmatch("(?i)|totals?:?|sum")).any():
        raise ValueError(
            f"The row {table[is_odd].iloc[0].tolist()} has no task id in {task!r}. Fill that in, "
            "or delete the row if it holds units or totals."
        )
    X = table.drop(columns=task).sort_index(axis=1, key=lambda names: names.str.casefold())
    X = X.apply(tidy, args=(args.decimal, args.thousands))
    labels, X = X.pop(label), X.assign(**{task: table[task]})
    X = X.mask(X == "")
    if (is_blank := labels == "").all():
        raise ValueError(f"No row has a label in the column {label!r}.")
    y, estimator = targets(labels[~is_blank], args.kind)

    first, X_later, y_first, y_later = train_test_split(X[~is_blank], y, random_state=0)
    categories = [column(X, name, "--categories") for name in args.categories]
    model = estimator(groups=task, categorical_features=categories, random_state=0)
    model.fit(first, y_first)
    name = "Accuracy" if estimator is GroupedClassifier else "R²"
    print(f"{name} on other rows of {model.n_tasks_} tasks: {model.score(X_later, y_later):.3f}")
    print("\nFor those tasks:", model.certify(X_later, y_later), sep="\n")
    if is_blank.any():
        model, answers = clone(model).fit(X[~is_blank], y), table[is_blank].copy()
        answers[label] = model.predict(X[is_blank])
        if estimator is GroupedClassifier:
            answers[f"chance of that {label}"] = model.predict_proba(X[is_blank]).max(1).round(3)
        output = args.output or args.path.with_suffix(".predictions.csv")
        if output.exists() and output.samefile(args.path):
            raise ValueError("--output is the file that was read. Name another.")
        answers = answers.map(as_text).rename(columns=as_text)
        answers.to_csv(output, index=False, encoding="utf-8-sig", quoting=csv.QUOTE_NONNUMERIC)
        print(f"\nLearned again from all labels, and wrote {len(answers):,} rows to {output}.")
    print("\nFor new tasks:", model.certificate_, sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("path", nargs="?", type=Path, help="a CSV file with a header line")
    parser.add_argument("--task", default="task", help="the column of task ids")
    parser.add_argument("--label", default="label", help="the column to predict")
    parser.add_argument("--kind", choices=["classes", "numbers"], help="numbers, if over 10 differ")
    parser.add_argument("--categories", nargs="+", default=[], help="columns of codes, not amounts")
    parser.add_argument("--output", type=Path, help="for data.csv, data.predictions.csv by default")
    parser.add_argument("--sep", help="the character between columns; pandas finds it by default")
    parser.add_argument("--skip-lines", type=int, default=0, help="those above the header")
    parser.add_argument("--decimal", default=".", help="the decimal mark")
    parser.add_argument("--thousands", default="", help="the mark between thousands")
    parser.add_argument("--encoding", default="utf-8-sig")
    options = parser.parse_args()
    if options.path is None:
        options.path, options.task, options.label = OFFERS, "customer", "accepted"
    warnings.filterwarnings("error", r"Column .* it has '[-+]?[\d.,]+', so it is read as")
    try:
        main(options)
    except (OSError, LookupError, ValueError, UserWarning) as error:
        message = str(error).replace("categorical_features", "--categories")
        sys.exit(f"error: {message}" + (f" {NUMBERS}" if "mostly numbers" in message else ""))
