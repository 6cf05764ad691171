"""The optimiser of the trainers: torch's fused AdamW.

It is a `torch.optim.Optimizer`, so users' skorch callbacks and schedulers work on it.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw


class Adam(torch.optim.AdamW):
    """Adam, with decoupled weight decay if `weight_decay` is above 0.

    The step is one fused kernel, which a CUDA graph can capture if the rate is a tensor.

    The two methods below replace inherited ones that import torch's compiler, which would add a
    second to the first fit of a process. The inherited step also queries CUDA, even for weights on
    the CPU, and `device="cpu"` must leave CUDA alone.
    """

    def __init__(
        self,
        weights: Iterable[Tensor],
        lr: float,
        *,
        betas: tuple[float, float] = (0.9, 0.99),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(weights, lr, betas=betas, eps=eps, weight_decay=weight_decay, fused=True)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Register a list of weights. Their state is made here, so that all steps are alike."""
        self.param_groups.append(self.defaults | param_group)
        for weight in param_group["params"]:
            self.state[weight] = {
                "step": weight.new_zeros(()),
                "exp_avg": torch.zeros_like(weight),
                "exp_avg_sq": torch.zeros_like(weight),
            }

    def forget_momentum(self) -> None:
        """Stop the weights from moving on as they were, after they have been set back."""
        torch._foreach_zero_([state["exp_avg"] for state in self.state.values()])

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Move the weights that have a gradient, by torch's functional form of AdamW."""
        [group] = self.param_groups
        weights = [weight for weight in group["params"] if weight.grad is not None]
        states = [self.state[weight] for weight in weights]
        beta1, beta2 = group["betas"]
        adamw(
            params=weights,
            grads=[weight.grad for weight in weights],
            exp_avgs=[state["exp_avg"] for state in states],
            exp_avg_sqs=[state["exp_avg_sq"] for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for state in states],
            fused=True,
            amsgrad=False,
            beta1=beta1,
            beta2=beta2,
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=group["eps"],
            maximize=False,
        )
