"""The recipe of the paper's reference code (Amit and Meir's MLAP), written plainly.

One network per task in a Python loop, local reparameterisation, Adam at 1e-3, batches
of 128, log-variances that start at -10, and the mean network for predictions.
"""

import copy
import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

BATCH_SIZE = 128
DELTA = 0.1
HYPER_PRIOR_STD = 100.0
HYPER_POSTERIOR_STD = 1e-3

TensorTask = tuple[Tensor, Tensor]


class GaussianLayer(nn.Module):
    """A dense or convolutional layer with a mean and a log-variance per weight."""

    def __init__(self, operation: Callable[..., Tensor], *shape: int) -> None:
        super().__init__()
        self.operation = operation
        weight = nn.init.xavier_uniform_(torch.empty(shape))
        self.means = nn.ParameterList([weight, torch.zeros(shape[0])])
        self.log_variances = nn.ParameterList([-10 + 0.1 * torch.randn_like(m) for m in self.means])

    def forward(self, x: Tensor) -> Tensor:
        mean = self.operation(x, *self.means)
        if not self.training:
            return mean
        variance = self.operation(x * x, *(v.exp() for v in self.log_variances))
        return mean + variance.sqrt() * torch.randn_like(mean)


def conv_net() -> nn.Module:
    return nn.Sequential(
        *(GaussianLayer(F.conv2d, 10, 1, 5, 5), nn.MaxPool2d(2), nn.ELU()),
        *(GaussianLayer(F.conv2d, 20, 10, 5, 5), nn.MaxPool2d(2), nn.ELU()),
        *(nn.Flatten(), GaussianLayer(F.linear, 50, 320), nn.ELU(), nn.Dropout()),
        GaussianLayer(F.linear, 10, 50),
    )


def dense_net(widths: Sequence[int] = (784, 400, 400, 400, 10)) -> nn.Module:
    layers: list[nn.Module] = [nn.Flatten()]
    for n_in, n_out in pairwise(widths):
        layers += [GaussianLayer(F.linear, n_out, n_in), nn.ELU()]
    return nn.Sequential(*layers[:-1])


def _gaussians(network: nn.Module) -> list[tuple[Tensor, Tensor]]:
    layers = [layer for layer in network.modules() if isinstance(layer, GaussianLayer)]
    return [pair for layer in layers for pair in zip(layer.means, layer.log_variances, strict=True)]


def _task_objective(
    posterior: nn.Module,
    prior: list[tuple[Tensor, Tensor]],
    task: TensorTask,
    hyper_kl: Tensor | float,
) -> Tensor:
    X, y = task
    rows = torch.randint(len(y), (BATCH_SIZE,), device=y.device) if len(y) > BATCH_SIZE else ...
    kl = sum(
        (v0 - v + (v.exp() + (m - m0) ** 2) / v0.exp() - 1).sum() / 2
        for (m, v), (m0, v0) in zip(_gaussians(posterior), prior, strict=True)
    )
    complexity = (hyper_kl + kl + math.log(2 * len(y) / DELTA)) / (2 * (len(y) - 1))
    return F.cross_entropy(posterior(X[rows]), y[rows]) + complexity**0.5


class Baseline:
    """Joint training of a prior and one posterior per task on the MLAP bound."""

    def __init__(self, make_network: Callable[[], nn.Module], tasks: list[TensorTask]) -> None:
        device = tasks[0][0].device
        self.tasks = tasks
        self.prior = make_network().to(device)
        self.posteriors = nn.ModuleList([make_network() for _ in tasks]).to(device)
        self.optimizer = torch.optim.Adam([*self.prior.parameters(), *self.posteriors.parameters()])

    def step(self) -> None:
        n_tasks = len(self.tasks)
        hyper_kl = sum((p**2).sum() for p in self.prior.parameters()) / (2 * HYPER_PRIOR_STD**2)
        drawn = [
            tuple(p + HYPER_POSTERIOR_STD * torch.randn_like(p) for p in pair)
            for pair in _gaussians(self.prior)
        ]
        loss = ((hyper_kl + math.log(2 * n_tasks / DELTA)) / (2 * (n_tasks - 1))) ** 0.5
        for posterior, task in zip(self.posteriors, self.tasks, strict=True):
            loss = loss + _task_objective(posterior, drawn, task, hyper_kl) / n_tasks
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()

    def adapt(self, task: TensorTask, n_steps: int) -> nn.Module:
        prior = [(m.detach(), v.detach()) for m, v in _gaussians(self.prior)]
        posterior = copy.deepcopy(self.prior)
        optimizer = torch.optim.Adam(posterior.parameters())
        for _ in range(n_steps):
            optimizer.zero_grad()
            _task_objective(posterior, prior, task, 0.0).backward()
            optimizer.step()
        return posterior.eval()


def n_steps(n_rows: int, n_epochs: int = 100) -> int:
    return n_epochs * math.ceil(n_rows / BATCH_SIZE)


def image_tensors(task: tuple, device: str = "cpu") -> TensorTask:
    """Pixels in [-1, 1], as the reference code has them."""
    X, y = (torch.as_tensor(part, device=device) for part in task)
    return X / 127.5 - 1, y.long()
