"""The paper's learner, which moves every trainable weight by gradient descent.

A task's posterior is a factorised Gaussian over the whitened coordinates z, which
`gaussians.WeightPrior` maps to weights. Adapting and meta-training share one inner loop:

- `descent` takes the steps. It reads minibatches and `noise`, and moves the `posteriors`.
- `learner` adapts: it runs that loop under a fixed prior, and returns `predictors`.
- `trainer` meta-trains: it runs that loop while it moves the `hyper_posterior`, from which the
  prior comes. On validation tasks it makes a `choice` of how far new tasks may move.
- `plain_prior` is the variant with the paper's prior exactly.
"""
