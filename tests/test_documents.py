"""The examples run, and so do the Python blocks of the manual."""

import re
import runpy
import sys
from functools import partial

import dask.distributed
import pytest

from tests.helpers import ROOT, TEXT_MODEL, downloaded

BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in sorted((ROOT / "docs").rglob("*.md"))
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
}
IN_THREADS = partial(dask.distributed.Client, processes=False, protocol="tcp://")
pytestmark = pytest.mark.usefixtures("few_steps")


def run_example(name, monkeypatch, *args):
    path = str(ROOT / "examples" / name)
    monkeypatch.setattr(sys, "argv", [path, *map(str, args)])
    runpy.run_path(path, run_name="__main__")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_blocks_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(BLOCK.findall(page.read_text(encoding="utf-8"))), {})


@pytest.mark.parametrize("name", sorted(path.name for path in (ROOT / "examples").glob("*.py")))
@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning:distributed")
def test_example(name, capfd, monkeypatch):
    if name == "raw_text.py":
        downloaded(TEXT_MODEL)
    if name == "dask_partitions.py":  # workers in threads need not import torch again
        monkeypatch.setattr(dask.distributed, "Client", IN_THREADS)
    run_example(name, monkeypatch)
    printed = capfd.readouterr().out
    assert PRINTS[name] in printed
    assert "Vacuous" not in printed
