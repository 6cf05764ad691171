"""Draw the pictures of the README and the manual.

python -m benchmarks.pictures
"""

import re
import runpy
import sys
from pathlib import Path

from matplotlib import pyplot

from skmeta import PACBayesMetaClassifier
from skmeta.datasets import load_digits_tasks
from skmeta.plot import SupportCurveDisplay

if __name__ == "__main__":
    meta = PACBayesMetaClassifier(random_state=0).fit(load_digits_tasks(random_state=0))
    fresh = load_digits_tasks(100, 400, subset="new", random_state=0)
    display = SupportCurveDisplay.from_estimator(meta, fresh, [10, 20, 50, 100, 200])
    display.ax_.set_title("Digits with permuted labels: 100 fresh tasks, 95% confidence")
    display.figure_.savefig("docs/images/support.png", dpi=100)

    page = Path("docs/table.md").read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    pyplot.savefig("docs/images/effects.png", dpi=100)

    sys.argv[1:] = ["docs/images/intervals.png"]
    runpy.run_path("examples/intervals.py")
