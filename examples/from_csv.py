"""Learn from your own CSV file, and write predictions for the rows whose label is blank.

    python examples/from_csv.py data.csv --task customer --label accepted

Every other column is a feature. Without a file, the script runs on simulated offers.
docs/how-to/csv.md explains the options. To read the script, start from `main`, near the end.
"""

import argparse
import csv
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.model_selection import train_test_split

from skmeta import GroupedClassifier, GroupedRegressor

Model = GroupedClassifier | GroupedRegressor

OFFERS = Path(__file__).parent / "data" / "offers.csv"
MOST_CLASSES = 10  # a label with more different numbers is an amount
TEST_FRACTION = 0.25
SPREADSHEET_DAYS = (32874, 51136)  # how spreadsheets number 1990-01-01 and 2040-01-01

LAYOUT_HELP = "Name the separator with --sep, and skip lines above the header with --skip-lines."
CODES_HELP = "If the column holds codes, use --categories, or for the label --kind classes."

# What a person would take for a number, whichever marks it has: 1.234,5 or (1 200) or $5 or 3 km.
DIGITS = r"[-+(]?[.,]?\d[\d.,' ]*([eE][-+]?\d+)?[-)]?"
CURRENCY = r"([A-Z]{0,2}[$€£¥₹₩₽]|USD|EUR|GBP|CHF)"
UNIT = rf"( ?{CURRENCY}| ?%| ?°[CF]?| \D{{1,3}}\.?)"
NUMBER_LIKE = rf"[-+(]?({CURRENCY} ?)?{DIGITS}{UNIT}?\)?"

# What a person would take for a date. A time of day may follow.
MONTH = r"(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
YEAR = r"(19|20)\d\d"
FULL_DATES = [
    r"\d{4}[-/.年]\d\d?[-/.月]\d.*",  # 2024.12.31
    rf"\d\d?[-/., ]+\D{{3,}}{YEAR}.*",  # 31 Dec 2024, in any language
    rf"[^\W\d]{{3,9}}\.?[- ]{YEAR}",  # Dec 2024, in any language
]
UNCLEAR_DATES = [
    r"(\D+ )?\d\d?[-/. ]+\d\d?[-/. ]+(\d\d|\d{4})([T, ].*)?",  # 01/02/2024
    rf"{YEAR}(0[1-9]|1[0-2])[0-3]\d",  # 20241231
    rf"\d\d?/{YEAR}|{YEAR}/(0?[1-9]|1[0-2])",  # 12/2024 and 2024/12
    rf"{YEAR}[- ]?[QW]\d\d?|Q\d[- ]{YEAR}",  # 2024-W52 and Q4 2024
    rf"{MONTH}-\d\d|\d\d?-{MONTH}",  # Dec-24 and 24-Dec, as spreadsheets shorten dates
]


# From the file to cells of text.


def read_cells(options: argparse.Namespace) -> pd.DataFrame:
    """Return the table as text, indexed by line number. "NA" is text like any other."""
    try:
        cells = pd.read_csv(
            options.path,
            sep=options.sep,
            encoding=options.encoding,
            skiprows=options.skip_lines,
            header=None,
            dtype=str,
            keep_default_na=False,
            skipinitialspace=True,
            skip_blank_lines=False,  # or the line numbers would be wrong
            engine="python",
        )
    except UnicodeError:
        raise ValueError(
            f"The file is not {options.encoding} text. Use --encoding, such as cp1252 or utf-16."
        ) from None
    except (pd.errors.ParserError, pd.errors.EmptyDataError, csv.Error) as error:
        raise ValueError(
            f"The file is empty, or its lines do not form one table ({error}). {LAYOUT_HELP}"
        ) from None
    cells = cells.fillna("")

    # A cell in quotes may go on for several lines.
    n_lines = 1 + cells.map(lambda cell: cell.count("\n")).sum(axis=1)
    cells.index = options.skip_lines + 1 + n_lines.cumsum() - n_lines

    cells = cells.map(str.strip)
    is_empty = (cells == "").all(axis=1)
    if is_empty.all():
        raise ValueError("The file is empty.")
    header = cells[~is_empty].iloc[0]
    is_header = (cells == header).all(axis=1)  # files that were joined repeat their header
    rows = cells[~is_header & ~is_empty]

    # A column without a name is a saved index, or one that a spreadsheet left behind.
    has_name = header != ""
    return rows.loc[:, has_name].set_axis(header[has_name].tolist(), axis=1)


def find_column(cells: pd.DataFrame, name: str, *, option: str) -> str:
    """Return the name as the header spells it."""
    for column in cells:
        if column.casefold() == name.strip().casefold():
            return column
    raise ValueError(f"{option} is {name!r}, but the columns are {list(cells)}. {LAYOUT_HELP}")


def match_options_to_header(options: argparse.Namespace, cells: pd.DataFrame) -> None:
    """Respell the options that name columns as the header does, and refuse any in doubt."""
    options.task = find_column(cells, options.task, option="--task")
    options.label = find_column(cells, options.label, option="--label")
    options.categories = [
        find_column(cells, name, option="--categories") for name in options.categories
    ]
    if options.order_by is not None:
        options.order_by = find_column(cells, options.order_by, option="--order-by")

    if options.label in (options.task, options.order_by, *options.categories):
        raise ValueError(f"{options.label!r} is the --label, so no other option may name it.")
    for name, count in cells.columns.str.casefold().value_counts().items():
        if count > 1:
            raise ValueError(f"{count} columns are called {name!r}. Rename or delete all but one.")


def refuse(cells: pd.Series, where: pd.Series, problem: str) -> None:
    """Stop at the first cell for which `where` is true, if there is one."""
    if where.any():
        line = where.idxmax()
        raise ValueError(f"Line {line}, column {cells.name!r}: {cells[line]!r} {problem}")


# From cells to values. The estimators read text such as "1234.5" and "31 Dec 2024" themselves.


def plain_characters(cells: pd.Series) -> pd.Series:
    """Replace variants of characters, such as full-width digits and no-break spaces."""
    has_superscript = cells.str.contains("[¹²³⁰-⁹]")  # 10² must not become 102
    cells = cells.where(has_superscript, cells.str.normalize("NFKC"))
    cells = cells.str.replace("\N{MINUS SIGN}", "-")
    return cells.str.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")


def is_mostly(cells: pd.Series, pattern: str) -> bool:
    """Whether half or more of the filled cells match, or of their different values."""
    filled = cells[cells != ""]
    share_of_rows = filled.str.fullmatch(pattern).mean()
    # Most rows of a column of numbers may say "n/a".
    share_of_values = filled.drop_duplicates().str.fullmatch(pattern).mean()
    return share_of_rows >= 0.5 or share_of_values >= 0.5


def any_of(patterns: list[str]) -> str:
    return f"({'|'.join(patterns)})"


def number_pattern(decimal: str, thousands: str) -> str:
    """Return the regular expression for a number that has these marks."""
    whole = r"\d+"
    if thousands:
        grouped = rf"[1-9]\d{{0,2}}({re.escape(thousands)}\d{{3}})+"
        whole = any_of([whole, grouped])
    point = re.escape(decimal)
    return rf"[-+]?({whole}({point}\d*)?|{point}\d+)([eE][-+]?\d+)?"


def decimal_mark(options: argparse.Namespace) -> str:
    return options.decimal or ("," if options.thousands == "." else ".")


def read_numbers(cells: pd.Series, options: argparse.Namespace) -> pd.Series:
    """Respell numbers as Python does, and refuse any in doubt. Words such as "n/a" stay."""
    decimal = decimal_mark(options)
    thousands = options.thousands
    is_number = cells.str.fullmatch(NUMBER_LIKE)

    has_unit = is_number & ~cells.str.fullmatch(DIGITS)
    refuse(cells, has_unit, f"has a unit. Save the column as plain numbers. {CODES_HELP}")

    is_padded = cells.str.fullmatch(r"0\d\d+")  # "07" is more likely a month or an hour
    refuse(cells, is_padded, f"starts with 0, as a code does and an amount does not. {CODES_HELP}")

    fits_marks = cells.str.fullmatch(number_pattern(decimal, thousands))
    refuse(
        cells,
        is_number & ~fits_marks,
        f"is not a number with --decimal {decimal!r} and --thousands {thousands!r}. Set those "
        f"options to the marks that the file uses, or correct the cell. {CODES_HELP}",
    )

    # 2.171 may be about two, or about two thousand. An option settles that, and so does a cell
    # such as 4.9 in the same column.
    has_stated_marks = options.decimal or thousands
    has_point = is_number & cells.str.contains(".", regex=False)
    may_be_thousands = cells.str.fullmatch(r"[-+]?[1-9]\d{0,2}\.\d{3}")
    if not has_stated_marks and may_be_thousands[has_point].all():
        refuse(
            cells,
            has_point,
            "can be read in two ways. Use --decimal '.' if the point starts a fraction, or "
            "--thousands '.' if it separates thousands.",
        )

    respelled = cells.str.replace(thousands, "").str.replace(decimal, ".")
    return cells.mask(is_number, respelled)


def as_dates(cells: pd.Series) -> pd.Series:
    return pd.to_datetime(cells, format="mixed", utc=True, errors="coerce")


def check_dates(cells: pd.Series) -> None:
    """Refuse dates that the estimators would take for amounts or for categories."""
    is_unclear = cells.str.fullmatch(any_of(UNCLEAR_DATES))
    is_unreadable = cells.str.fullmatch(any_of(FULL_DATES)) & as_dates(cells).isna()
    refuse(
        cells,
        is_unclear | is_unreadable,
        f"is not a date that can be read beyond doubt. Write dates as 2024-12-31. {CODES_HELP}",
    )


def warn_of_day_numbers(cells: pd.Series) -> None:
    """A spreadsheet may save 2024-12-31 as 45657. That may be an amount too, so only warn."""
    numbers = pd.to_numeric(cells, errors="coerce").dropna()
    if numbers.nunique() > 1 and numbers.between(*SPREADSHEET_DAYS).all():
        print(
            f"warning: Column {cells.name!r} is read as plain numbers. If {numbers.iloc[0]:g} is "
            "a date, save it as 2024-12-31, so that the model can learn weekdays and seasons.",
            file=sys.stderr,
        )


def merge_spellings(cells: pd.Series) -> pd.Series:
    """Give each text its commonest spelling, so that "yes", "Yes" and "yes." are one."""
    keys = cells.str.casefold()
    keys = keys.str.split().str.join(" ")
    keys = keys.str.replace(r"(.)\.$", r"\1", regex=True)
    if keys[cells != ""].nunique() == 1:  # only the case differs, as in the genes AA, Aa and aa
        return cells
    n_uses = cells.map(cells.value_counts())
    line_of_commonest = n_uses.groupby(keys).transform("idxmax")
    return line_of_commonest.map(cells).rename(cells.name)


def check_ids(cells: pd.Series) -> None:
    """Refuse long ids that a spreadsheet has rounded, since different ones may then be equal."""
    is_rounded = cells.str.fullmatch(r"\d([.,]\d+)?[eE]\+[1-9]\d")  # 1.23457E+11
    refuse(cells, is_rounded, "is an id that has lost digits. Save the column as text.")


def read_tasks(cells: pd.Series) -> pd.Series:
    """Return the ids as they are written, since 007 and 7 may be two tasks."""
    is_no_id = cells.str.fullmatch(r"(|(grand )?totals?:?|sum)", case=False)
    refuse(cells, is_no_id, "is not a task id. Fill one in, or delete a row of units or totals.")
    check_ids(cells)
    return cells


def read_feature(cells: pd.Series, options: argparse.Namespace) -> pd.Series:
    cells = plain_characters(cells)
    if cells.name in options.categories:
        check_ids(cells)
        return merge_spellings(cells)
    # Dates come before numbers, because 2024.12.31 looks like both.
    if is_mostly(cells, any_of(FULL_DATES + UNCLEAR_DATES)):
        check_dates(cells)
        return cells
    if is_mostly(cells, NUMBER_LIKE):
        cells = read_numbers(cells, options)
        warn_of_day_numbers(cells)
    return merge_spellings(cells)


def read_features(cells: pd.DataFrame, options: argparse.Namespace) -> pd.DataFrame:
    """Return X, which also holds the task ids."""
    names = cells.columns.drop([options.task, options.label])
    names = sorted(names, key=str.casefold)  # so that the file's order cannot change the fit
    tasks = read_tasks(cells[options.task])
    features = [read_feature(cells[name], options) for name in names]
    X = pd.concat([*features, tasks], axis=1)
    return X.mask(X == "")


def read_classes(cells: pd.Series) -> pd.Series:
    """The classes 1 and 1.0 are one, but codes such as 001 and 1.10 stay as they are written."""
    without_zeros = cells.str.replace(r"[.,]00?$", "", regex=True)
    are_whole = without_zeros.str.fullmatch(r"-?(0|[1-9]\d{0,17})").all()  # 18 digits fit an int64
    return without_zeros.astype(int) if are_whole else merge_spellings(cells)


def read_labels(cells: pd.Series, options: argparse.Namespace) -> pd.Series:
    """Return y for the rows that have a label: floats for amounts, and else classes."""
    cells = plain_characters(cells[cells != ""])
    if cells.empty:
        raise ValueError(f"No row has a label in the column {cells.name!r}.")

    if options.kind == "classes":
        return read_classes(cells)
    if options.kind is None and not is_mostly(cells, NUMBER_LIKE):
        return read_classes(cells)

    numbers = pd.to_numeric(read_numbers(cells, options), errors="coerce")
    if options.kind is None and numbers.nunique() <= MOST_CLASSES:
        are_whole = (numbers % 1 == 0).all()
        return numbers.astype(int) if are_whole else read_classes(cells)
    problem = "is not a number. Leave unknown labels blank, or use --kind classes."
    refuse(cells, ~np.isfinite(numbers), problem)
    return numbers.astype(float)


# Learning, and writing predictions.


def split_rows(X: pd.DataFrame, order_by: str | None) -> tuple[pd.Index, pd.Index]:
    """Return the lines to learn from and the lines to score, which are the latest if in order."""
    if order_by is None:
        return train_test_split(X.index, test_size=TEST_FRACTION, random_state=0)

    cells = X[order_by].fillna("")
    numbers = pd.to_numeric(cells, errors="coerce")
    times = numbers if numbers.notna().mean() > 0.5 else as_dates(cells)
    refuse(cells, times.isna(), "is not a time. --order-by needs a number or a date in each row.")

    # One moment divides all tasks, so that the model learns nothing of the period it is scored on.
    cutoff = times.quantile(1 - TEST_FRACTION, interpolation="higher")
    is_later = (times >= cutoff) & (times > times.min())
    if not is_later.any():
        raise ValueError(f"--order-by is {order_by!r}, but all labelled rows have the same time.")
    return X.index[~is_later], X.index[is_later]


def without_formula(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    is_formula = isinstance(cell, str) and re.match(r"[=@]|[-+](?![\d.,]+$)", cell)
    return f"'{cell}" if is_formula else cell


def write_predictions(
    model: Model, X: pd.DataFrame, cells: pd.DataFrame, options: argparse.Namespace
) -> None:
    """Write the rows of X as the file had them, with their labels filled in."""
    rows = cells.loc[X.index].copy()
    rows[options.label] = model.predict(X)
    if is_classifier(model):
        rows[f"chance of that {options.label}"] = model.predict_proba(X).max(axis=1).round(3)
    rows = rows.map(without_formula).rename(columns=without_formula)
    rows.to_csv(
        options.output,
        index=False,
        decimal=decimal_mark(options),
        encoding="utf-8-sig",  # by which Excel knows UTF-8
        quoting=csv.QUOTE_NONNUMERIC,
    )


def main(options: argparse.Namespace) -> None:
    cells = read_cells(options)
    match_options_to_header(options, cells)
    X = read_features(cells, options)
    y = read_labels(cells[options.label], options)
    train, test = split_rows(X.loc[y.index], options.order_by)

    model_class = GroupedRegressor if y.dtype == float else GroupedClassifier
    model = model_class(
        groups=options.task,
        order_by=options.order_by,
        categorical_features=options.categories,
        random_state=0,
    )
    model.fit(X.loc[train], y.loc[train])

    metric = "Accuracy" if is_classifier(model) else "R²"
    which_rows = "other" if options.order_by is None else "later"
    n_tasks = X.loc[test, options.task].nunique()
    score = model.score(X.loc[test], y.loc[test])
    print(f"{metric} on {which_rows} rows of {n_tasks} tasks: {score:.3f}")
    print("\nFor those tasks:")
    print(model.certify(X.loc[test], y.loc[test]))

    X_blank = X.drop(index=y.index)
    if not X_blank.empty:
        model = clone(model).fit(X.loc[y.index], y)
        write_predictions(model, X_blank, cells, options)
        print("\nLearned again from all labels.")
        print(f"Wrote {len(X_blank):,} predictions to {options.output}.")
    print("\nFor new tasks:")
    print(model.certificate_)


def parse_options(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("path", nargs="?", type=Path, help="a CSV file with a header line")
    add("--task", default="task", help="the column of task ids")
    add("--label", default="label", help="the column to predict")
    add("--order-by", help="a column of dates or numbers; the latest rows are then scored")
    add(
        "--kind",
        choices=["classes", "numbers"],
        help=f"what the label holds; numbers by default if it has over {MOST_CLASSES} of them",
    )
    add("--categories", nargs="+", default=[], help="columns of codes that look like numbers")
    add("--output", type=Path, help="where to write; data.predictions.csv for data.csv by default")
    add("--sep", help="the character between columns; pandas finds it by default")
    add("--skip-lines", type=int, default=0, help="the number of lines above the header")
    add("--decimal", help="the decimal mark; a point by default")
    add("--thousands", default="", help="the mark between thousands; none by default")
    add("--encoding", default="utf-8-sig", help="such as cp1252 or utf-16; UTF-8 by default")
    options = parser.parse_args(arguments)

    if options.path is None:
        options.path = OFFERS
        options.task = "customer"
        options.label = "accepted"
    if options.output is None:
        options.output = options.path.with_suffix(".predictions.csv")
    if options.output.exists() and options.output.samefile(options.path):
        raise ValueError("--output is the file to be read. Name another.")
    if decimal_mark(options) == options.thousands:
        raise ValueError("--decimal and --thousands must be different marks.")
    return options


if __name__ == "__main__":
    try:
        main(parse_options(sys.argv[1:]))
    except (OSError, LookupError, ValueError) as error:
        # The estimators' messages name their own parameter, which is an option here.
        message = str(error).replace("categorical_features", "--categories")
        sys.exit(f"error: {message}")
