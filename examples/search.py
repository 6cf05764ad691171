"""Search over the bound's parameters in a pipeline, then get a certificate that holds."""

from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline

from skmeta import PACBayesMetaClassifier, TaskWise, adapt, certify
from skmeta.bounds import FastRateBound
from skmeta.datasets import make_linear_tasks
from skmeta.metrics import make_task_scorer

# Put tasks aside first: the PCA and the search both learn from whatever they are given.
tasks, fresh_tasks = train_test_split(make_linear_tasks(120, random_state=0), random_state=0)

meta = PACBayesMetaClassifier(
    FastRateBound(), holdout=0, max_iter=60, adapt_layers="last", random_state=0
)
search = GridSearchCV(
    make_pipeline(TaskWise(PCA()), meta),
    {"pacbayesmetaclassifier__bound__lam_task": [0.6, 4]},
    scoring=make_task_scorer("roc_auc", n_support=10),
    cv=2,
).fit(tasks)
print(f"{search.best_params_}: ROC AUC {search.best_score_:.3f}")
print(certify(search, fresh_tasks, method="holdout", n_support=10))

X, y = fresh_tasks[0]
print(f"Accuracy on one new task: {adapt(search, X[:10], y[:10]).score(X[10:], y[10:]):.1%}")
