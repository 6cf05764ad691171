"""Write a comparator, and get a bound that trains, certifies and grid-searches."""

import math

import torch
from sklearn.model_selection import GridSearchCV
from torch import Tensor

from skmeta import PACBayesMetaClassifier, certify
from skmeta.bounds import Comparator, KLComparator, TwoStepBound
from skmeta.datasets import make_linear_tasks


class ExactCatoni(Comparator):
    """F = n (-ln(1 - true (1 - exp(-c))) - c measured), for which E exp(F) <= 1."""

    def __init__(self, c: float = 1.0) -> None:
        self.c = c

    def log_moment(self, n: Tensor) -> Tensor:
        return torch.zeros_like(n)

    def invert(self, risk: Tensor, budget: Tensor, n: Tensor) -> Tensor:
        return torch.expm1(-self.c * risk - budget / n) / math.expm1(-self.c)


bound = TwoStepBound(environment=KLComparator(), task=ExactCatoni(), pooled=True)
meta = PACBayesMetaClassifier(bound, max_iter=100, adapt_layers="last", random_state=0)
search = GridSearchCV(meta, {"bound__task__c": [0.3, 1.0]}, cv=2)
search.fit(make_linear_tasks(16, 100, random_state=0))
print(search.best_params_)
print(certify(search, make_linear_tasks(100, 100, random_state=1)))
