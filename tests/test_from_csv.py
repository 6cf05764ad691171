"""examples/from_csv.py on files as people save them."""

import re
import runpy
import shlex
from types import SimpleNamespace

import pandas as pd
import pytest

from skmeta._grouped.cells import as_numbers
from tests.helpers import ROOT
from tests.test_documents import run_example

script = SimpleNamespace(**runpy.run_path(str(ROOT / "examples" / "from_csv.py")))
HEADER = ["who", "weather", "price", "ok"]
ROWS = [
    [f"{who:02}", ("None", "café")[row % 2], ("1.5", "", "2")[row % 3], "NY"[(row + who) % 2]]
    for who in range(16)
    for row in range(20)
]
COLUMNS = ["--task", "who", "--label", "ok"]
pytestmark = pytest.mark.usefixtures("few_steps")


def text_of(rows, sep=","):
    return "\n".join(sep.join(row) for row in rows) + "\n"


CLEAN = text_of([HEADER, *ROWS])


@pytest.fixture
def read(tmp_path):
    """A function from a file's content and options to the X and y that the estimator gets."""

    def read(content, options=""):
        path = tmp_path / "offers.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        options = script.parse_options([str(path), *COLUMNS, *shlex.split(options)])
        cells = script.read_cells(options)
        script.match_options_to_header(options, cells)
        return script.read_features(cells, options), script.read_labels(cells.iloc[:, -1], options)

    return read


def file_with(column, cells):
    """A file whose column "x", "ok" or "who" has these cells, from line 2 on."""
    table = pd.DataFrame({"who": "a", "x": "b", "ok": "c"} | {column: cells})
    return table.to_csv(sep=";", index=False)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN.encode("utf-8-sig"), ""),
        (CLEAN.replace(",", "\t").replace("\n", "\r\n"), ""),
        (CLEAN.replace(",", ";").replace(".", ","), "--decimal ,"),
        (CLEAN.encode("cp1252"), "--encoding cp1252"),
        (CLEAN.encode("utf-16"), "--encoding utf-16"),
        (f"Our offers\n,,,\n{CLEAN}\n,,,\n", "--skip-lines 1"),
        (CLEAN.replace("ok", " OK ").replace("Y", "y.", 9).replace(",N\n", ",n\n", 9), ""),
        (pd.DataFrame(ROWS, columns=HEADER).to_csv(), ""),
    ],
    ids=["mark", "tabs", "semicolons", "cp1252", "utf-16", "title", "case", "saved index"],
)
def test_other_forms_give_the_clean_cells(content, options, read):
    X, y = read(content, options)
    assert X.assign(ok=y)[HEADER].fillna("").to_numpy().tolist() == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("cp1252"), "--encoding"),
        (CLEAN.encode("utf-16"), "--encoding"),
        (f"Our offers\n{CLEAN}", "--skip-lines"),
        (f"sep=,\n{CLEAN}", "--skip-lines"),
        (CLEAN.replace("price", "OK"), "2 columns are called 'ok'"),
        (f"{CLEAN}Total,,500,\n", "Line 322, column 'who': 'Total' .* units or totals"),
        (file_with("who", ["17", "1.23457E+11"]), "Line 3, column 'who': .* lost digits"),
    ],
    ids=["cp1252", "utf-16", "title", "sep line", "two labels", "total", "rounded id"],
)
def test_a_refusal_names_the_cause_and_the_option(content, message, read):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("cells", "options", "numbers"),
    [
        (["893", "2.171"], "--decimal , --thousands .", [893, 2171]),
        (["0,5", "1.002.171,25"], "--thousands .", [0.5, 1002171.25]),
        (["893", "2.171"], "--decimal .", [893, 2.171]),
        (["4.9", "2.171"], "", [4.9, 2.171]),
        (["0.125", "2.171"], "", [0.125, 2.171]),
        (["893", "-1,200.5"], "--thousands ,", [893, -1200.5]),
        (["1 200", "1\u202f300,5"], "--decimal , --thousands ' '", [1200, 1300.5]),
        (["1'200", "\u22121\u2019300.5"], '--thousands "\'"', [1200, -1300.5]),
        (["1,5E+03", "2e-1"], "--decimal ,", [1500, 0.2]),
    ],
)
def test_numbers_have_their_value_in_a_feature_and_in_the_label(cells, options, numbers, read):
    X, _ = read(file_with("x", cells), options)
    _, y = read(file_with("ok", cells), f"{options} --kind numbers")
    assert X["x"].astype(float).tolist() == numbers
    assert y.tolist() == numbers


@pytest.mark.parametrize(
    ("cell", "options", "remedy"),
    [
        ("2.171", "--decimal ,", "--thousands"),
        ("2.171", "", "two ways. Use --decimal"),
        ("4.9", "--thousands .", "--decimal"),
        ("1,200", "", "--thousands"),
        ("0,125", "--thousands ,", "--decimal"),
        ("1 200", "--thousands ,", "--thousands"),
        ("1'200", "", "--thousands"),
        ("1.5e3", "--decimal ,", "--decimal"),
        ("(12)", "", "correct the cell"),
        ("12,5 %", "--decimal ,", "has a unit"),
        ("-$5", "", "has a unit"),
        ("02134", "", "--categories"),
    ],
)
def test_a_number_in_doubt_is_refused_in_a_feature_and_in_the_label(cell, options, remedy, read):
    for column in ("x", "ok"):
        place = re.escape(f"Line 3, column {column!r}: {cell!r}")
        with pytest.raises(ValueError, match=f"{place}.*{remedy}"):
            read(file_with(column, ["893", cell]), options)


def test_a_number_in_doubt_is_refused_among_many_gaps(read):
    with pytest.raises(ValueError, match="Line 12, column 'x'"):
        read(file_with("x", ["n/a"] * 9 + ["893", "2.171"]), "--decimal ,")


def test_the_line_counts_titles_empty_lines_and_line_breaks_in_cells(read):
    content = 'Offers\nwho;note;x;ok\n\na;"one\ntwo";1;Y\na;;1,5;N\n'
    with pytest.raises(ValueError, match="Line 6, column 'x'"):
        read(content, "--skip-lines 1")


def test_ids_and_codes_are_never_read_as_numbers(read):
    codes = ["007", "7", "1.10", "1.1", "2.000", "1,200"]
    content = text_of([["who", "x", "ok"], *([code] * 3 for code in codes)], sep=";")
    X, y = read(content, "--thousands . --categories x --kind classes")
    assert X["who"].tolist() == X["x"].tolist() == y.tolist() == codes


def test_day_numbers_of_a_spreadsheet_get_a_warning(read, capsys):
    read(file_with("x", ["45657", "45292"]))
    assert "If 45657 is a date" in capsys.readouterr().err


@pytest.mark.parametrize(
    "spelling",
    ["%Y.%m.%d", "%Y/%m/%d 00:00", "%d %b. %Y", "%d%b%Y", "%b %d, %Y", "%A, %d %B %Y 12:00 AM"],
)
def test_dates_equal_their_iso_spelling_and_the_latest_are_scored(spelling, read):
    dates = pd.to_datetime(["2024-10-13", "2025-01-02", "2023-12-31", "2024-02-01"])
    cells = dates.strftime(spelling).tolist()
    cells[0] = cells[0].upper()
    X, _ = read(file_with("x", cells), "--decimal , --thousands .")
    days = as_numbers(X["x"].to_numpy(), "x")
    assert days.tolist() == as_numbers(dates.to_numpy(), "x").tolist()
    train, test = script.split_rows(X, order_by="x")
    assert (train.tolist(), test.tolist()) == ([2, 4, 5], [3])


@pytest.mark.parametrize(
    "cell",
    [
        *("01/02/2024", "31.12.24", "20241231", "12/2024", "Dec-24", "2024-13-01"),
        *("13 févr. 2024", "Oktober 2024", "janv. 2024"),
    ],
)
def test_other_dates_are_refused(cell, read):
    with pytest.raises(ValueError, match=r"Line 2, column 'x': .* Write dates as 2024-12-31"):
        read(file_with("x", [cell]))


@pytest.mark.parametrize(
    ("times", "scored"),
    [(["10", "9", "10", "8"], ["10", "10"]), (["1", "1", "1", "1", "2"], ["2"])],
)
def test_rows_of_one_time_stay_on_one_side_of_the_split(times, scored, read):
    X, _ = read(file_with("x", times))
    _, test = script.split_rows(X, order_by="x")
    assert X.loc[test, "x"].tolist() == scored


def test_blank_labels_get_predictions_and_no_cell_becomes_a_formula(tmp_path, monkeypatch, capfd):
    asked = [["00", "None", "-2", ""], ["01", "None", "2", ""], ["=1+1", "@café", "2", " "]]
    path = tmp_path / "offers.csv"
    path.write_text(CLEAN + text_of(asked), encoding="utf-8")
    run_example("from_csv.py", monkeypatch, path, *COLUMNS)
    assert "Accuracy on other rows of 16 tasks: 1.000" in capfd.readouterr().out
    written = pd.read_csv(tmp_path / "offers.predictions.csv", dtype=str, keep_default_na=False)
    assert written[HEADER].to_numpy().tolist()[:2] == [[*asked[0][:3], "N"], [*asked[1][:3], "Y"]]
    assert written.iloc[2, :2].tolist() == ["'=1+1", "'@café"]


def test_a_dated_file_gets_a_forecast_with_its_own_decimal_mark(tmp_path, monkeypatch, capfd):
    rows = [
        [f"shop {who}", f"{day} Mar 2024", f"{who + 1}.0{day * 5 % 13:02},5"]
        for who in range(8)
        for day in range(1, 13)
    ]
    path = tmp_path / "sales.csv"
    path.write_text(text_of([["who", "day", "ok"], *rows, ["shop 2", "13 Mar 2024", ""]], sep=";"))
    run_example("from_csv.py", monkeypatch, path, *COLUMNS, "--order-by", "Day", "--thousands", ".")
    assert "R² on later rows of 8 tasks" in capfd.readouterr().out
    written = pd.read_csv(tmp_path / "sales.predictions.csv", decimal=",")
    assert written["ok"].item() == pytest.approx(3006, rel=0.05)


def test_the_output_never_replaces_the_file(tmp_path, monkeypatch):
    path = tmp_path / "offers.csv"
    path.write_text(CLEAN, encoding="utf-8")
    with pytest.raises(SystemExit, match="error: --output is the file to be read"):
        run_example("from_csv.py", monkeypatch, path, *COLUMNS, "--output", path)
