"""Put the same measured terms into every bound, and plan how many tasks each would need.

python examples/compare_bounds.py [picture.png]
"""

import sys

import numpy as np

from skmeta import PACBayesMetaClassifier
from skmeta.bounds import required_tasks
from skmeta.datasets import load_digits_tasks
from skmeta.plot import BoundComparisonDisplay

meta = PACBayesMetaClassifier(adapt_layers="last", random_state=0)
meta.fit(load_digits_tasks(30, random_state=0))
measured = meta.certify(load_digits_tasks(100, subset="new", random_state=0))
display = BoundComparisonDisplay.from_certificate(measured)
for name, certificate in display.certificates.items():
    print(f"{certificate.value:.3f}  {name}")
if len(sys.argv) > 1:
    display.figure_.savefig(sys.argv[1], dpi=110)

terms = {"n_rows": 100, "risk": measured.empirical_error, "kl": np.mean(measured.kls)}
for name in ("kl", "classic", "mlap"):
    try:
        print(f"{name}: {required_tasks(name, 0.3, **terms)} tasks would certify 0.3")
    except ValueError as error:
        print(f"{name}: {error}")
