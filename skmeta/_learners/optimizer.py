"""The optimiser of the trainers and of the pooled network: torch's fused AdamW."""

from collections.abc import Iterable

import torch
from torch import Tensor


class Adam(torch.optim.AdamW):
    """Adam, with decoupled weight decay if `weight_decay` is above 0.

    The step is one fused kernel, which a CUDA graph can capture if the rate is a tensor.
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
        # torch would allocate this state in the first step. With it in place, every step is the
        # same operations, and torch does not refuse the pretend device that the tests train on.
        for weight in self.param_groups[0]["params"]:
            self.state[weight] = {
                "step": weight.new_zeros(()),
                "exp_avg": torch.zeros_like(weight),
                "exp_avg_sq": torch.zeros_like(weight),
            }

    def _accelerator_graph_capture_health_check(self) -> None:
        """Skip torch's check that only a `capturable` optimiser is captured in a graph.

        The check queries CUDA in every step, even for weights on the CPU, and `device="cpu"` must
        leave CUDA alone. The fused step is the same with and without `capturable`.
        """
