"""The posteriors of a stack of tasks, and the optimiser that fits them. `Descent` drives it.

A posterior is a factorised Gaussian over the prior's coordinates z, in which the prior is N(0, I).
Its means are `shift`, and its standard deviations `scale`. So nothing here needs the prior or the
network: only the risks' gradients with respect to z.

`DescentConstants` has the optimiser's tuned constants, and the schedule of its steps.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from skmeta._learners.gaussians import gaussian_kl
from skmeta._learners.tangent import in_rounds
from skmeta._runtime.device import zeros

_EPSILON = 1e-8  # keeps the step size finite where the gradient is 0


@dataclass(frozen=True)
class DescentConstants:
    """Each prior is saved with its constants, so a new default changes new fits alone.

    Lengths and standard deviations are in units of the prior's standard deviation.
    """

    # The optimiser.
    momentum: float = 0.9  # the decay of the running means of the gradient and of its squared norm
    # A step's length, as a fraction of the largest distance at which an optimum can lie from the
    # prior. `Posteriors.set_pace` derives that distance.
    step_length: float = 0.06
    std_step: float = 0.3  # the step size of the standard deviations, relative to the means'
    longest_factor_step: float = 2.5  # caps the step length along the prior's factors
    smallest_std: float = 1e-4  # of a posterior, which keeps the KL finite
    # A floor on the risk at which a bound is linearised, as a square root has no slope at 0.
    smallest_risk: float = 1e-4
    noise_slack: int = 2**16  # the number of offsets into the pool of `TrainingNoise`

    # The schedule.
    steps_per_round: int = 10  # after which the bound gives new KL coefficients
    # A task takes one of these numbers of steps. They are few, so that tasks of different sizes
    # often have the same number, and can be stacked.
    step_counts: tuple[int, ...] = (100, 200, 400)
    epochs: int = 6  # the passes through a task's rows that its count should allow

    # The Gibbs predictor's second prior, which is fitted on `prior_fraction` of the rows.
    narrowing: float = 0.1  # its standard deviations, relative to those of that fit
    second_stage_steps: int = 20  # of the posterior under it

    def n_steps(self, sizes: np.ndarray, batch_size: int) -> np.ndarray:
        """For each task size, the smallest count that allows `epochs`, or else the largest."""
        counts = np.array(self.step_counts)
        wanted = self.epochs * sizes / batch_size
        return counts[np.searchsorted(counts[:-1], wanted)]

    def rounds(self, n_steps: int) -> list[int]:
        """The number of steps in each round."""
        return in_rounds(n_steps, self.steps_per_round)


class Posteriors:
    """One N(shift, scale²) for each task, which minimises ``risk + kl_coefficient * KL``.

    The risk gets a momentum step, divided by the norm of the task's whole gradient. Adam would
    normalise each weight on its own, which moves even weights whose gradient is only noise, and so
    raises the KL. The KL gets an exact proximal step, which is stable for any coefficient.
    `set_pace` must be called before the first `step`.

    The last `rank` coordinates are those of the prior's factors. All tensors change in place, so
    that a CUDA graph can replay a step.
    """

    def __init__(
        self,
        n_tasks: int,
        n_coordinates: int,
        device: torch.device,
        constants: DescentConstants,
        *,
        rank: int = 0,
    ) -> None:
        self._constants = constants
        self._rank = rank
        # These three are (tasks, coordinates). The posteriors start as the prior.
        self.shift = zeros(n_tasks, n_coordinates, device=device)
        self.scale = torch.ones_like(self.shift)
        self._velocity = torch.zeros_like(self.shift)  # the running mean of the gradients
        # A decaying sum of the gradients' squared norms, and the sum of its terms' weights.
        self._squared_norms, self._n_terms = zeros(2, n_tasks, 1, device=device)
        # `set_pace` fills these.
        self._kl_coefficients, self._step_lengths = zeros(2, n_tasks, 1, device=device)

    def restart(self, shift: Tensor | float, scale: Tensor | float) -> None:
        """Continue from other posteriors, and forget the gradients so far."""
        self.shift[:] = shift
        self.scale[:] = scale
        for running_sum in (self._velocity, self._squared_norms, self._n_terms):
            running_sum.zero_()

    def set_pace(self, kl_coefficients: Tensor, chance_risk: float, pace: float) -> None:
        """Set the tasks' KL coefficients, (tasks,), and with them the lengths of their steps.

        `chance_risk` is the risk of guessing, and `pace` is a factor on all the lengths.
        """
        self._kl_coefficients.copy_(kl_coefficients[:, None].float())
        # No optimum lies further out than where the KL alone costs as much as guessing:
        # kl_coefficient * radius² / 2 = chance_risk
        radius = (2 * chance_risk / self._kl_coefficients).sqrt()
        self._step_lengths.copy_(self._constants.step_length * pace * radius)

    def sample(self, noise: Tensor) -> Tensor:
        """The draws z = shift + scale * noise, (tasks, coordinates), for standard normal noise."""
        return torch.addcmul(self.shift, self.scale, noise)

    def kls(self) -> Tensor:
        """Each posterior's KL from the prior: (tasks,)."""
        return gaussian_kl(self.shift, self.scale)

    def step(self, gradients: Tensor, noise: Tensor) -> None:
        """Take a step, given the risks' gradients at ``sample(noise)``, which are overwritten."""
        momentum = self._constants.momentum
        norms = torch.linalg.vector_norm(gradients, dim=1, keepdim=True)  # (tasks, 1)
        self._squared_norms.mul_(momentum).addcmul_(norms, norms)
        self._n_terms.mul_(momentum).add_(1)
        # step size = step length / the root mean square of the recent gradients' norms
        typical_norms = (self._squared_norms / self._n_terms).sqrt_().add_(_EPSILON)
        step_sizes = self._step_lengths / typical_norms
        self._velocity.lerp_(gradients, 1 - momentum)
        # z = shift + scale * noise, so d risk / d scale = noise * d risk / d z.
        scale_gradients = gradients.mul_(noise)

        if not self._rank:
            self._proximal_step(step_sizes, scale_gradients)
            return
        self._proximal_step(step_sizes, scale_gradients, slice(None, -self._rank))
        # A large task takes long steps, which are meant to be shared among many weights. One
        # factor's coordinate moves all the weights at once, and must not take a whole step.
        shortening = (self._constants.longest_factor_step / self._step_lengths).clamp_(max=1)
        self._proximal_step(step_sizes * shortening, scale_gradients, slice(-self._rank, None))

    def _proximal_step(
        self, step_sizes: Tensor, scale_gradients: Tensor, coordinates: slice | None = None
    ) -> None:
        """Step against the risk's gradient, and then take the KL's proximal point.

        That point minimises ``|x - moved|² / 2 + pull * KL(x)``, where `pull` is the step size
        times the KL coefficient. Only `coordinates` move, or all of them if that is None.
        """
        shift, scale, velocity = self.shift, self.scale, self._velocity
        if coordinates is not None:
            shift, scale, velocity, scale_gradients = (
                tensor[:, coordinates] for tensor in (shift, scale, velocity, scale_gradients)
            )

        # The KL has shift² / 2, so: shift = (shift - step size * velocity) / (1 + pull)
        pull = step_sizes * self._kl_coefficients  # (tasks, 1)
        shift.addcmul_(velocity, step_sizes, value=-1).div_(1 + pull)

        # The KL has scale² / 2 - ln scale, so the new scale s solves
        # (1 + pull) s² - moved s - pull = 0, whose positive solution is
        # s = half + sqrt(half² + pull / (1 + pull)), with half = moved / (2 + 2 pull).
        std_step = self._constants.std_step
        pull = std_step * pull
        # `half` is `scale` itself, changed in place, and the spent gradients serve as a buffer.
        half = scale.addcmul_(scale_gradients, step_sizes, value=-std_step).div_(2 + 2 * pull)
        square_root = torch.addcmul(pull / (1 + pull), half, half, out=scale_gradients).sqrt_()
        half.add_(square_root).clamp_(min=self._constants.smallest_std)
