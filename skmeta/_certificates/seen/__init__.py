"""May the rows that a certificate measures have been seen?

`suspects.Suspects` is the one way to ask. The other modules are the checks behind it:

- `training_rows`: is a task one that the prior was trained on, or was it passed twice?
- `own_rows`: is a test row one that the model was adapted on?
- `copies`: is a row a copy of another row of its task?

Equal rows are often innocent. `chance` estimates how often rows are equal although nothing was
copied, and `copies` recognises rows that repeat on purpose, as in a questionnaire. `rows` turns
users' data into the hashes that all compare.

A check can make a certificate's value higher, warn or refuse, but never make the value lower. The
checks are heuristics: they catch common mistakes, and do not prove that rows are fresh.
"""
