"""The engine: a prior that checks rows, adapts, predicts and certifies, and how one is trained.

The estimators above this folder hold parameters and fitted attributes, and delegate the work to a
`Prior`. The folders below it know nothing of users' tables or of scikit-learn's conventions.
"""
