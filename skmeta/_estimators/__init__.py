"""The estimators on lists of tasks, `MetaPrior`, and the functions that see through wrappers.

They hold parameters and fitted attributes as scikit-learn asks. The work is done by the `Prior`
that each of them holds, from `skmeta._prior`.
"""
