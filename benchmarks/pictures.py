"""Draw the pictures of the README and the manual, and rewrite the README's printed output.

python -m benchmarks.pictures
"""

import io
import re
import runpy
import sys
from contextlib import redirect_stdout
from pathlib import Path

from skmeta import GroupedClassifier, PACBayesMetaClassifier
from skmeta.datasets import load_digits_tasks, load_offers
from skmeta.plot import SupportCurveDisplay, TaskEffectsDisplay


def _with_its_output(blocks: re.Match) -> str:
    with redirect_stdout(io.StringIO()) as output:
        exec(blocks[1], {})
    Path("prior.joblib").unlink(missing_ok=True)
    return f"```python\n{blocks[1]}```\n\n```text\n{output.getvalue()}```"


if __name__ == "__main__":
    readme, pattern = Path("README.md"), r"(?s)```python\n(.*?)```\n\n```text\n.*?```"
    readme.write_text(re.sub(pattern, _with_its_output, readme.read_text("utf-8")), "utf-8")

    meta = PACBayesMetaClassifier(random_state=0).fit(load_digits_tasks(random_state=0))
    fresh = load_digits_tasks(100, 400, subset="new", random_state=0)
    display = SupportCurveDisplay.from_estimator(meta, fresh, [10, 20, 50, 100, 200])
    display.ax_.set_title("Digits with permuted labels: 100 fresh tasks, 95% confidence")
    display.figure_.savefig("docs/images/support.png", dpi=100)

    X, y = load_offers(return_X_y=True)
    model = GroupedClassifier(groups="customer", random_state=0).fit(X, y)
    TaskEffectsDisplay.from_estimator(model, X).figure_.savefig("docs/images/effects.png", dpi=100)

    for example, picture in (("intervals", "intervals"), ("compare_bounds", "bounds")):
        sys.argv[1:] = [f"docs/images/{picture}.png"]
        runpy.run_path(f"examples/{example}.py")
