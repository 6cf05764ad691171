"""Run the programs of the README and the manual, to renew their printed output and their pictures.

python -m benchmarks.pictures [PAGE ...]

A `text` block that follows a `python` block is rewritten with what that block prints. A picture
that a page saves goes to docs/images. Without a PAGE, it takes every page, and also draws the
picture of examples/intervals.py.
"""

import argparse
import io
import re
import runpy
import shutil
import sys
import tempfile
from contextlib import chdir, redirect_stdout
from pathlib import Path

from matplotlib import pyplot

ROOT = Path(__file__).parent.parent
IMAGES = ROOT / "docs" / "images"
PROGRAM_AND_OUTPUT = re.compile(
    r"^```python\n(?P<program>.*?)^```\n(?P<output>\n```text\n.*?^```\n)?", re.MULTILINE | re.DOTALL
)


def renew(page: Path) -> None:
    names: dict[str, object] = {}  # the blocks of one page share their variables

    def with_its_output(blocks: re.Match) -> str:
        with redirect_stdout(io.StringIO()) as printed:
            exec(blocks["program"], names)
        if blocks["output"] is None:
            return blocks[0]
        output = re.sub(r" +\n", "\n", printed.getvalue())
        return f"```python\n{blocks['program']}```\n\n```text\n{output}```\n"

    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        text = PROGRAM_AND_OUTPUT.sub(with_its_output, page.read_text("utf-8"))
        for picture in Path().glob("*.png"):
            shutil.copy(picture, IMAGES)
    page.write_text(text, "utf-8")
    pyplot.close("all")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", type=Path)
    pages = parser.parse_args().pages
    for page in pages or [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]:
        renew(page.resolve())
    if not pages:
        sys.argv[1:] = [str(IMAGES / "intervals.png")]
        runpy.run_path(str(ROOT / "examples" / "intervals.py"))
