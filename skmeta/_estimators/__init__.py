"""The public estimators, the prior, and the functions that adapt and certify."""
