"""Ordinary estimators on one table that holds its task ids.

A fitted one is an encoder, a prior and a store of rows, which `snapshot` holds together. The
encoder turns the table into rows of numbers. To answer a row, the prior adapts on the stored rows
of its task.

The files, in the order in which a call meets them:

- `estimators` and `base` have the public methods. `parameters` checks the parameters, and `holder`
  lets threads share an estimator.
- `layout` reads a user's table into a `table`, with the help of `frame`, `cells` and `ids`.
- `fitting` and `training` fit a model, and `row_encoder` runs its `encoder` or a user's steps.
- `store` keeps the rows, and `predicting` answers from them.
- `certifying`, `later_rows`, `decisions` and `task_effects` report on a fitted model.
"""
