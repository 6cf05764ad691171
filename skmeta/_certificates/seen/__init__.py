"""May the rows that a certificate measures have been seen?

`suspects.Suspects` is the one way to ask. The other modules are the checks behind it:

- `training_rows`: is a task one that the prior was trained on, or was it passed twice?
- `own_rows`: is a test row one that the model was adapted on?
- `copies`: is a row a copy of another row of its task?

Equal rows are often innocent. `chance` estimates how often rows are equal by nature, and `design`
recognises rows that repeat on purpose. `rows` turns users' data into the hashes that all compare.

A check can raise a certificate or warn, but never lower one.
"""
