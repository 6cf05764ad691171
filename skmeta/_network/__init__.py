"""Building a torch module, saving it, and running it on a stack of weight vectors.

Nothing here knows of priors or bounds. In the order in which `fit` meets them:

- `blueprint` builds a module from a seed, and keeps one without tensors;
- `network` runs a module for many tasks at once, each with its own weights;
- `linear_chain` is the fast path that `network` takes for a plain chain of linear layers;
- `encoding` sends users' rows through the scaling and the frozen layers;
- `stored` is what a prior saves of all that.
"""
