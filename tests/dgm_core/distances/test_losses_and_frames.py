from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch

from dgm_core import distances
from dgm_core.errors import InputError
from tests.dgm_core.data.tables import patient_table

SLICED = partial(distances.sliced_wasserstein_loss, directions=8, seed=0)


@pytest.mark.parametrize("loss", [distances.wasserstein_loss, SLICED])
@pytest.mark.parametrize(("size", "p"), [(1, 2), (3, 1), (3, 2.5)])
def test_the_losses_have_exact_gradients_that_stay_finite_at_zero(loss, size, p):
    torch.manual_seed(0)
    x, y = (torch.randn(n, size, dtype=torch.float64, requires_grad=True) for n in (5, 4))
    assert torch.autograd.gradcheck(partial(loss, p=p), (x, y))
    (gradient,) = torch.autograd.grad(value := loss(x, x.detach(), p), x)
    assert value == 0 and not gradient.any()


@pytest.mark.parametrize("loss", [distances.wasserstein_loss, distances.sliced_wasserstein_loss])
def test_a_loss_moves_a_sample_onto_another(loss):
    torch.manual_seed(0)
    target, shift = torch.randn(40, 2), torch.tensor([3.0, -2.0], requires_grad=True)
    for _ in range(30):
        value = loss(target + shift, target)
        shift.data -= torch.autograd.grad(value**2 / 4, shift)[0]
    assert value.dtype == torch.float32 and shift.abs().max() < 0.01


@pytest.mark.parametrize(
    "distance",
    [
        distances.wasserstein,
        distances.sliced_wasserstein,
        distances.frechet_distance,
        distances.neural_distance,
        distances.mmd_test,
        distances.distances_between,
        lambda x, _: distances.kernel_stein_discrepancy(x, torch.neg),
        lambda x, _: distances.fisher_divergence(x, torch.neg, torch.sin),
    ],
)
def test_frames_and_arrays_give_what_tensors_do(distance):
    x, y = np.random.default_rng(0).normal(size=(2, 30, 3))
    first, second = (pd.DataFrame(rows, columns=[*"abc"]) for rows in (x, y))
    expected = pytest.approx(distance(torch.tensor(x), torch.tensor(y)))
    for pair in ((first, second[[*"cab"]]), (first, torch.tensor(y)), (x, y)):
        assert distance(*pair) == expected


def test_labels_and_gaps_count_and_identifiers_do_not():
    def frame(*labels):
        return pd.DataFrame({"colour": labels, "mass": 1.0})

    found = distances.wasserstein(frame("red", "red"), frame("blue", "red"), p=1)
    assert found == pytest.approx(2**0.5 / 2)
    gaps = frame("red", "red").assign(mass=[1.0, np.nan])
    assert distances.wasserstein(frame("red", "red"), gaps, p=1) == pytest.approx(0.5)
    real = patient_table(60)
    assert distances.wasserstein(real, real.assign(patient_id=real["patient_id"] + 900)) == 0
    with pytest.raises(InputError, match="are not"):
        distances.wasserstein(real, real.drop(columns="age"))
