"""Search over the bound's parameters and a preprocessor's, and get a certificate that holds."""

from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV

from skmeta import PACBayesMetaClassifier, adapt
from skmeta.bounds import FastRateBound
from skmeta.datasets import make_linear_tasks
from skmeta.metrics import make_task_scorer

*tasks, (X, y) = make_linear_tasks(161, random_state=0)

meta = PACBayesMetaClassifier(
    FastRateBound(), preprocessor=PCA(), max_iter=60, adapt_layers="last", random_state=0
)
search = GridSearchCV(
    meta,
    {"bound__lam_task": [0.6, 4], "preprocessor__n_components": [3, 5]},
    scoring=make_task_scorer("roc_auc", n_support=10),
    cv=2,
).fit(tasks)
print(f"{search.best_params_}: ROC AUC {search.best_score_:.3f}")
print(search.best_estimator_.certificate_)
print(f"Accuracy on one new task: {adapt(search, X[:10], y[:10]).score(X[10:], y[10:]):.1%}")
