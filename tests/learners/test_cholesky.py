"""No half-finished Cholesky factor is ever used."""

import pytest
import torch

from skmeta._families.links import Logistic
from skmeta._learners.last_layer.cholesky import cholesky, invert
from skmeta._learners.last_layer.newton import Precision, Problem
from tests.simulated_gpu import DEVICE, pretend_gpu

SOUND = [[4.0, 2.0], [2.0, 3.0]]
ROUNDED_TO_SINGULAR = [[2.0**30 + 1, 2.0**30], [2.0**30, 2.0**30 + 1]]
INDEFINITE = [[1.0, 2.0], [2.0, 1.0]]


def test_each_matrix_gets_its_factor_or_a_nearby_matrixs_or_nan():
    matrices = torch.tensor([SOUND, ROUNDED_TO_SINGULAR, INDEFINITE])
    factor, needed_jitter = cholesky(matrices)
    assert needed_jitter.tolist() == [False, True, True]
    assert torch.equal(factor[0], torch.linalg.cholesky(matrices[0]))
    torch.testing.assert_close(factor[1] @ factor[1].T, matrices[1], rtol=2e-4, atol=0)
    assert factor[1].diagonal().min() > 0
    assert factor[2].isnan().all()


def test_a_device_gives_the_same_factors_without_reading_anything_back():
    matrices = torch.tensor([SOUND, ROUNDED_TO_SINGULAR, INDEFINITE])
    with pretend_gpu() as gpu:
        factor = cholesky(matrices.to(DEVICE)).factor
        assert not gpu.reads
        factor = factor.cpu()
    torch.testing.assert_close(factor, cholesky(matrices).factor, equal_nan=True)


def test_the_inverse_and_its_gradient_are_torchs():
    features = torch.randn(3, 5, 4, generator=torch.Generator().manual_seed(0)).requires_grad_()
    results = []
    for inverse_of in (invert, torch.linalg.inv):
        inverse = inverse_of(features @ features.mT + torch.eye(5))
        results.append((inverse, *torch.autograd.grad(inverse[:, 0].sum(), features)))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("n_rows", [4, 30], ids=["by rows", "by coordinates"])
def test_features_that_swallow_the_prior_in_float32_give_a_finite_kl_and_are_noticed(n_rows):
    problem = Problem(
        Logistic(),
        features=torch.full((1, n_rows, 6), 2.0**14),
        offsets=torch.zeros(1, 1, n_rows),
        y=torch.ones(1, n_rows, dtype=torch.int64),
        weights=torch.ones(1, n_rows),
    )
    precision = Precision(problem, hessians=torch.ones(1, n_rows))
    assert precision.kls(torch.zeros(1, 1, 6)).isfinite().all()
    assert not precision.is_accurate  # which is what adapting insists on
