"""The paper's own theorem: certify on the training tasks, and pay for having learned from them.

That price, the hyper-KL, grows with the prior's parameters and is shared among the tasks. So it
takes a small model and many tasks. Nothing else may have looked at them: there is no scaling, and
the two widths are fixed beforehand.
"""

from skmeta import PACBayesMetaClassifier
from skmeta.datasets import make_linear_tasks

meta = PACBayesMetaClassifier(
    holdout=0,
    adapt_layers="all",
    hidden_layer_sizes=(),
    prior_rank=0,
    standardize=False,
    hyper_prior_std=1,
    hyper_posterior_std=0.3,
    random_state=0,
).fit(make_linear_tasks(2000, 40, random_state=0))
print(meta.certificate_)
print(f"The hyper-KL is {meta.certificate_.hyper_kl:.0f} nats.")
