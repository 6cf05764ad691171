"""From measurements on a learner to a statement that holds with confidence 1 - delta.

This is a map of the package. docs/certificates.md says what each certificate promises, and why.

Which certificate is made where
-------------------------------
About new tasks. `of_tasks` is the way in, and calls one of these:

- `by_bound`: the kind "bound", a PAC-Bayes bound on the rows that were adapted on;
- `holdout`: the kind "holdout", a limit on the loss of the rows that were not adapted on;
- `prequential`: the kind "holdout" too, with each row predicted from the rows before it.

About one adapted model, or about the known tasks of a grouped model:

- `single_task`: the kind "task", a PAC-Bayes bound that comes with every adapted model;
- `unseen_rows`: the kind "test", a limit on the loss of test rows.

About a grouped model's decisions, from the predictions of `prequential`:

- `coverage`: sets and intervals that hold a level;
- `thresholds`: a threshold with a certified precision or recall, which later rows can give too.

About a grouped model beside a baseline:

- `gain`: a lower limit on how much less it loses, with its own record in `gain_record`.

About any model in service:

- `alarm`: the evidence that its loss has risen, behind `Monitor`.

The steps that they take
------------------------
1. Fix the claim before any measured row is read. `options` checks the user's arguments, and makes
   a *blank* certificate: one that says what is asked, and promises nothing yet. `forecast` chooses
   the bound on the training tasks.
2. Decide what counts. `screening` and `seen` find the *suspects*, the tasks and rows that training
   may have seen. They count against the model and never for it. `late_labels` does the like for
   classes that only the measured rows have.
3. Look for an *obstacle*, a reason why the proof does not apply. `of_fit` and `scalers` look at
   what `fit` has read, `second_prior` at how each task's rows are split, and `comparator_check` at
   a bound that the user wrote. An obstacle *voids* the certificate: it keeps its measurements, but
   its value is the largest loss.
4. Measure the loss of each independent *unit*, a task or a row, into an `evidence.Evidence`.
5. Turn the evidence into a number, by one of the `limits` or by a `skmeta.bounds.Bound`.
6. Write the number into the certificate. `record` has the public `Certificate`, `facts` has its
   fields, and `wording` prints it.

Steps 4 and 5 work on losses that are scaled to [0, 1]. A certificate is in the loss's own units.
"""
