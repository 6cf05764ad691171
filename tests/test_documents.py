"""The examples run, and so do the Python blocks of the README and the manual."""

import re
import runpy
import shutil
import sys

import pytest

from tests.helpers import ROOT, TEXT_MODEL, downloaded

BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
    if BLOCK.search(page.read_text(encoding="utf-8"))
]
PRINTS = {
    "compare_bounds.py": "tasks would certify",
    "contact_list.py": "planned offers, beginning with",
    "service.py": "The loaded model answers alike: True",
    "dask_partitions.py": "600 answers equal this machine's: True",
    "digits.py": "logistic regression from scratch",
    "few_shot.py": "nearest centroid",
    "from_csv.py": "For new tasks",
    "frozen_backbone.py": "Logits for one image",
    "intervals.py": "the mean error on new tasks",
    "new_bound.py": "ExactCatoni",
    "no_holdout.py": "The hyper-KL is",
    "quick_start.py": "after two refusals",
    "raw_text.py": "cancel yoga class",
    "save_prior.py": "this model's error is at most",
    "search.py": "Accuracy on one new task",
}
pytestmark = pytest.mark.usefixtures("few_steps")


def run_example(name, monkeypatch, *args):
    path = str(ROOT / "examples" / name)
    monkeypatch.setattr(sys, "argv", [path, *map(str, args)])
    runpy.run_path(path, run_name="__main__")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_blocks_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples" / "data", "examples/data")
    exec("\n".join(BLOCK.findall(page.read_text(encoding="utf-8"))), {})


@pytest.mark.parametrize("name", sorted(path.name for path in (ROOT / "examples").glob("*.py")))
@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning:distributed")
def test_example(name, capfd, monkeypatch):
    if name == "raw_text.py":
        downloaded(TEXT_MODEL)
    run_example(name, monkeypatch)
    printed = capfd.readouterr().out
    assert PRINTS[name] in printed
    assert "Vacuous" not in printed


def test_the_csv_example_on_text_and_empty_cells(tmp_path, capfd, monkeypatch):
    weather, price, answer = ("rain", "sun"), ("1,5", ""), ("no", "yes")
    lines = [
        f"{who:02};{weather[row % 2]};{price[row == 3]};{answer[(row + who) % 2]}"
        for who in range(16)
        for row in range(20)
    ]
    path = tmp_path / "offers.csv"
    path.write_text("\n".join(["who;weather;price;ok", *lines]))
    options = "--task", "who", "--label", "ok"
    with pytest.raises(SystemExit, match="--help"):
        run_example("from_csv.py", monkeypatch, path, *options)
    run_example("from_csv.py", monkeypatch, path, *options, "--sep", ";", "--decimal", ",")
    printed = capfd.readouterr().out
    assert "Accuracy on other rows of 16 tasks: 1.000" in printed
