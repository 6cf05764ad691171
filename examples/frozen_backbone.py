"""Learn a prior over a small head, on top of a frozen convolutional backbone.

Frozen weights cost no KL. At the start of a Sequential, they also get each row only once in a
call of fit, adapt or certify.
"""

import torch
from torch import nn

from skmeta import PACBayesMetaClassifier
from skmeta.datasets import load_digits_tasks

# Random filters stand in for a pretrained network, which must not have seen certifying tasks.
torch.manual_seed(0)
backbone = nn.Sequential(nn.Conv2d(1, 16, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten())
backbone.requires_grad_(False)
module = nn.Sequential(backbone, nn.Linear(144, 48), nn.ReLU(), nn.Linear(48, 10))


def images(subset: str) -> list:
    tasks = load_digits_tasks(30, 200, subset=subset, random_state=0)
    return [(X.reshape(-1, 1, 8, 8), y) for X, y in tasks]


meta = PACBayesMetaClassifier(module=module, holdout=0, adapt_layers="last", random_state=0)
meta.fit(images("train"))
print(meta.prior_)
print(meta.certify(images("new"), method="holdout"))

network = meta.adapt(images("new")[0]).to_module()  # a plain torch module, to deploy anywhere
print("Logits for one image:", network(torch.zeros(1, 1, 8, 8)).shape)
