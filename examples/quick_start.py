"""One table in, a prediction for every customer out, and a guarantee."""

import pandas as pd

from skmeta import GroupedClassifier
from skmeta.datasets import load_offers

offers = load_offers()
X, y = offers.drop(columns="accepted"), offers["accepted"]
print(f"{len(offers):,} simulated offers to {X['customer'].nunique()} customers:")
print(offers.head(3).to_string(index=False))

model = GroupedClassifier(groups="customer", random_state=0).fit(X[:3500], y[:3500])
later = X[3500:], y[3500:]
strangers = later[0].assign(customer="someone new"), later[1]
print(f"\nAccuracy on later offers: {model.score(*later):.0%}", end=", ")
print(f"and {model.score(*strangers):.0%} without each customer's history.")

offer = X[:1].assign(customer="someone new")
before = model.predict_proba(offer)[0, 1]
model.partial_fit(pd.concat([offer, offer.assign(km=1.0)]), ["no", "no"])
after = model.predict_proba(offer)[0, 1]
print(f"A new customer's chance of accepting: {before:.0%}, and {after:.0%} after two refusals.")

print("", model.certificate_, sep="\n")
