"""The learner that shares every layer but the last, and solves that one by Newton's method.

Adapting to a task:

- `learner` is what a prior saves. It cuts the network before its last layer (`features`), and
  describes the Gaussian prior over that layer (`head`).
- `solver` turns tasks' rows into a linear problem, which `newton` solves.
- If tasks change over time, `drift` says how, and `filtering` takes their rows in time order.
  `over_time` finds out whether they do, and what all may do together after the training period.
- `noise_factors` lets noise differ by row and by task, and `cold_start` serves tasks with no rows.
- `predictors` holds the posteriors and predicts from them. `export` writes them as plain weights.

Meta-training:

- `trainer` takes the steps that move a `hyper_posterior`. Its subclasses supply the loss.
- `episodic` trains for numbers, and for classes that tasks share. It starts from a `mixed_model`,
  and on large data from `row_descent`. It then draws `episodes`, minimises the `episode_loss` in
  the parameters of `episodic_prior`, and ends as `stopping` says.
- `symmetric_head` trains for permuted labels, and `few_shot` for tasks with classes of their own.
  That one validates on `unseen_classes`.

Shapes in this folder are made of these axes:

- *inputs*: the inputs of the last layer, and a constant 1 for its bias.
- *coordinates*: the inputs, and one more for each of the prior's factors. In them the prior is
  standard normal (see `head`).
- *latents*: the outputs of the last layer as the link needs them, such as one for two classes.
"""
