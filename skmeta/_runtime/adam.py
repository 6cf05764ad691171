"""The optimiser of priors and of pooled networks."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from skmeta._runtime.device import zeros


class Adam(torch.optim.Optimizer):
    """torch's fused AdamW kernel, which a graph can capture if the rate is a tensor.

    torch's own class touches CUDA even for weights on the CPU, and takes seconds to import its
    compiler. Every weight must have a gradient.
    """

    def __init__(
        self,
        weights: Iterable[Tensor],
        lr: float,
        betas: tuple[float, float] = (0.9, 0.99),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(weights, {"lr": lr, "betas": betas, "eps": eps})
        self._weights, self._decay = self.param_groups[0]["params"], weight_decay
        self._moments: Any = [[torch.zeros_like(each) for each in self._weights] for _ in range(2)]
        self._count = zeros(device=self._weights[0].device)
        for weight, mean, square in zip(self._weights, *self._moments, strict=True):
            self.state[weight] = {"step": self._count, "exp_avg": mean, "exp_avg_sq": square}

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self.param_groups.append(self.defaults | param_group)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        group, weights = self.param_groups[0], self._weights
        self._count += 1
        torch._fused_adamw_(
            weights,
            [each.grad for each in weights],
            self._moments[0],
            self._moments[1],
            [],
            [self._count] * len(weights),
            lr=group["lr"],
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            weight_decay=self._decay,
            eps=group["eps"],
            amsgrad=False,
            maximize=False,
        )
