"""The README's blocks run from a wheel, outside the clone, and print what the README shows."""

import os
import re
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from tests.helpers import ROOT, TEXT_MODEL, downloaded

README = (ROOT / "README.md").read_text(encoding="utf-8")
BLOCKS = re.findall(r"```python\n(.*?)```\n\n```text\n(.*?)```", README, re.DOTALL)
NUMBER = re.compile(r"\d+\.?\d*")


def assert_alike(printed, shown):
    """Other processors round otherwise, so numbers may differ a little."""
    assert re.sub(r"[\d.\s]", "", printed) == re.sub(r"[\d.\s]", "", shown)
    ours, theirs = (np.array(NUMBER.findall(text), float) for text in (printed, shown))
    np.testing.assert_allclose(ours, theirs, rtol=0.1, atol=0.2)


def test_all_blocks_but_the_last_run_from_a_wheel_with_no_network(tmp_path):
    assert len(BLOCKS) == README.count("```python") == 3
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "skmeta", source / "skmeta", ignore=shutil.ignore_patterns("__py*"))
    for name in ("pyproject.toml", "setup.cfg", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = "from setuptools.build_meta import build_wheel; build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    offline = "import socket; socket.socket.connect = None\n"
    check = f"import skmeta; assert skmeta.__file__.startswith({str(site)!r})\n"
    program = offline + check + "".join(code for code, _ in BLOCKS[:-1])
    printed = subprocess.check_output(
        [sys.executable, "-W", "error::UserWarning", "-c", program],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(site)},
        text=True,
    )
    assert_alike(printed, "".join(shown for _, shown in BLOCKS[:-1]))


@pytest.mark.filterwarnings("error::skmeta.VacuousCertificateWarning")
def test_the_last_block_takes_raw_text(capsys):
    downloaded(TEXT_MODEL)
    code, shown = BLOCKS[-1]
    exec(code, {})
    assert_alike(capsys.readouterr().out, shown)


def test_every_link_leads_to_a_file():
    """Sphinx checks the manual's links, but does not read the README."""
    targets = re.findall(r"\]\(([^)#]+)", README)
    assert targets
    assert [target for target in targets if not (ROOT / target).exists()] == []
