"""From a table to a list of known customers to contact, with a guarantee."""

from skmeta import GroupedClassifier
from skmeta.datasets import load_offers

X, y = load_offers(return_X_y=True)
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
