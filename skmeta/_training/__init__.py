"""From training tasks to a trained learner.

One fit goes through these files in order:

1. `architecture` holds the user's parameters for the network, and builds it. `user_module` checks
   a module that the user brought.
2. `untrained` has `LearnerSpec`: that architecture, a family and the settings for adapting. An
   estimator makes one spec for each family that is to compete.
3. `fitting` has `fit_prior`, which takes the specs and directs all the steps below. First it sets
   validation tasks aside.
4. `candidates` says which trainers are worth running. The trainers are in `skmeta._learners`.
5. `columns` decides how the default network reads a table, if the last layer's trainer runs.
6. `skorch_loop` takes one trainer through its steps, and `callbacks` says which of the user's
   skorch callbacks can watch.
7. `selection` compares two trained candidates on the validation tasks.

A model of one task that was given no prior skips meta-training. After step 2, `from_scratch`
makes a broad prior for it.
"""
