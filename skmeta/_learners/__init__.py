"""Learners: the ways to turn a prior and one task's rows into that task's model.

There are two, each in its folder. `all_layers` moves every weight by gradient descent, and
`last_layer` solves for the last layer alone. Each folder fills the same four roles:

    Trainer --finish--> Learner --solver--> Solver --fixed, gibbs--> predictors

- A `trainer.Trainer` learns the prior from many tasks. `skmeta._training` runs it, and it lives
  only as long as that fit.
- A `base.Learner` is the result: the prior, the network and the settings, as plain numpy data. It
  is what gets saved, and what estimators and certificates call.
- A `base.Solver` is a learner on a device. The learner cuts tasks into *stacks*, which run as one
  batch of tensors, and makes a solver to adapt to each stack.
- `predictors` are what adapting gives. A task has a *fixed* one for `predict`, and a *Gibbs* one,
  which draws its weights, for `predict_randomized`.

The other files serve both folders:

- `settings` has what users choose, and `sizing` has what "auto" stands for there.
- `rows` puts tasks' rows on a device, and `gaussians` has the prior over weights.
- `tangent` turns a bound into KL coefficients: how much loss one nat of KL costs.
- `optimizer`, `task_columns` and `validation` are the trainers' tools.
- `records` lists the dataclasses that are saved.

"The paper" is the one that docs/bounds.md describes, and a number such as (25) is its equation.
"""
