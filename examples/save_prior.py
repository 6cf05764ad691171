"""Save a prior, and adapt it in another process that never sees the training tasks."""

import subprocess
import sys
import tempfile
from pathlib import Path

import joblib

from skmeta import PACBayesMetaClassifier, extract_prior
from skmeta.datasets import make_linear_tasks


def learn(path: Path) -> None:
    meta = PACBayesMetaClassifier(adapt_layers="last", random_state=0).fit(
        make_linear_tasks(40, random_state=0)
    )
    joblib.dump(extract_prior(meta), path)
    print(f"Saved {meta.prior_} in {path.stat().st_size:,} bytes.", flush=True)


def use(path: Path) -> None:
    prior = joblib.load(path)  # loading runs code, so open only files that you trust
    [(X, y)] = make_linear_tasks(1, 200, random_state=1)
    print(prior.adapt(X, y).certificate_)


if len(sys.argv) > 1:
    use(Path(sys.argv[1]))
else:
    with tempfile.TemporaryDirectory() as folder:
        learn(Path(folder) / "prior.joblib")
        subprocess.run([sys.executable, __file__, Path(folder) / "prior.joblib"], check=True)
