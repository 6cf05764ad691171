"""From a table to a list of known customers to contact, with a guarantee. It needs pandas."""

from pathlib import Path

import pandas as pd

from skmeta import GroupedClassifier

offers = pd.read_csv(Path(__file__).parent / "data" / "offers.csv")
X, y = offers.drop(columns="accepted"), offers["accepted"]
model = GroupedClassifier(groups="customer", random_state=0).fit(X[:3000], y[:3000])

# The guarantee comes from later offers, which the model has not been given.
cut = model.certify_threshold(X[3000:4200], y[3000:4200], precision=0.7)
print(cut)

# It holds for offers like those, and for the model as it is now. So partial_fit comes afterwards.
planned = X[4200:].assign(chance=model.predict_proba(X[4200:])[:, 1].round(2))
if cut.threshold is not None:
    chosen = planned[model.predict_proba(planned)[:, 1] >= cut.threshold]
    print(f"\nMake {len(chosen)} of the {len(planned)} planned offers, beginning with:")
    print(chosen.nlargest(5, "chance")[["customer", "product", "chance"]].to_string(index=False))
    print(f"In the end, {(y[chosen.index] == 'yes').mean():.0%} of them were accepted.")
