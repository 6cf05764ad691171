"""examples/from_csv.py on files as people save them."""

import argparse
import runpy

import pandas as pd
import pytest

from tests.helpers import ROOT
from tests.test_documents import run_example

SCRIPT = runpy.run_path(str(ROOT / "examples" / "from_csv.py"))
ROWS = [
    [f"{who:02}", ("None", "café")[row % 2], ("1.5", "", "2")[row % 3], "NY"[(row + who) % 2]]
    for who in range(16)
    for row in range(20)
]
HEADER = ["who", "weather", "price", "ok"]
pytestmark = pytest.mark.usefixtures("few_steps")


def text_of(rows, sep=","):
    return "\n".join(sep.join(row) for row in rows) + "\n"


CLEAN = text_of([HEADER, *ROWS])


def run(path, monkeypatch, *options):
    run_example("from_csv.py", monkeypatch, path, "--task", "who", "--label", "ok", *options)


def cells_of(path, decimal=".", **options):
    defaults = {"sep": None, "encoding": "utf-8-sig", "skip_lines": 0}
    table = SCRIPT["read"](argparse.Namespace(path=path, **defaults | options))
    assert SCRIPT["column"](table, "ok", "--label") == table.columns[3]
    return table.apply(SCRIPT["tidy"], args=(decimal, "")).to_numpy().tolist()


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN.encode("utf-8-sig"), {}),
        (CLEAN.replace(",", "\t").replace("\n", "\r\n").encode(), {}),
        (CLEAN.replace(",", ";").replace(".", ",").encode(), {"decimal": ","}),
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (f"Our offers\n{CLEAN},,,\n".encode(), {"skip_lines": 1}),
        (CLEAN.replace("ok", " OK ").replace("Y", "y", 9).replace(",N\n", ",n\n", 9).encode(), {}),
        (pd.DataFrame(ROWS, columns=HEADER).to_csv().encode(), {}),
    ],
    ids=["mark", "tabs", "semicolons", "cp1252", "utf-16", "title", "case", "saved index"],
)
def test_other_forms_give_the_clean_cells(content, options, tmp_path):
    (path := tmp_path / "offers.csv").write_bytes(content)
    assert cells_of(path, **options) == ROWS


@pytest.mark.parametrize(
    ("content", "remedy"),
    [
        (CLEAN.encode("cp1252"), "--encoding"),
        (CLEAN.encode("utf-16"), "--encoding"),
        (f"Our offers\n{CLEAN}".encode(), "--skip-lines"),
        (f"sep=,\n{CLEAN}".encode(), "--skip-lines"),
        (CLEAN.replace("price", "OK").encode(), "2 columns are called 'ok'"),
        (CLEAN.replace(",", ";").replace(".", ",").encode(), "--decimal"),
        (f"{CLEAN}Total,,500,\n".encode(), "units or totals"),
    ],
    ids=["cp1252", "utf-16", "title", "sep line", "two labels", "decimal commas", "total"],
)
def test_a_refusal_names_the_cause_and_the_option(content, remedy, tmp_path, monkeypatch):
    (path := tmp_path / "offers.csv").write_bytes(content)
    with pytest.raises(SystemExit, match=remedy):
        run(path, monkeypatch)


def test_blank_labels_get_predictions_and_no_cell_becomes_a_formula(tmp_path, monkeypatch, capfd):
    asked = [["00", "None", "-2", ""], ["01", "None", "2", ""], ["=1+1", "@café", "2", " "]]
    (path := tmp_path / "offers.csv").write_text(CLEAN + text_of(asked), encoding="utf-8")
    run(path, monkeypatch)
    assert "Accuracy on other rows of 16 tasks: 1.000" in capfd.readouterr().out
    written = pd.read_csv(tmp_path / "offers.predictions.csv", dtype=str, keep_default_na=False)
    assert written[HEADER].to_numpy().tolist()[:2] == [[*asked[0][:3], "N"], [*asked[1][:3], "Y"]]
    assert written.iloc[2, :2].tolist() == ["'=1+1", "'@café"]
