"""The learner that shares every layer but the last, and solves that one by Newton's method.

Adapting to a task:

- `learner` is what a prior saves. It cuts the network before its last layer (`features`), and
  describes the Gaussian prior over that layer (`head`).
- `solver` turns tasks' rows into a linear problem, which `newton` solves.
- `predictors` holds the posteriors and predicts from them. `export` writes them as plain weights.

Meta-training:

- `trainer` trains the `hyper_posterior`, with gradients from `sites`, as its `options` say.
- `forward`, `symmetric_head` and `few_shot` are its variants for large tables, for permuted labels,
  and for tasks with classes of their own. The last one validates on `unseen_classes`.

Shapes in this folder are made of these axes:

- *inputs*: the inputs of the last layer, and a constant 1 for its bias.
- *coordinates*: the inputs, and one more for each of the prior's factors. In them the prior is
  standard normal (see `head`).
- *latents*: the outputs of the last layer as the link needs them, such as one for two classes.
"""
