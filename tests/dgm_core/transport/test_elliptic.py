import math

import pytest
import torch

from dgm_core.errors import InputError
from dgm_core.transport.density import AffineMap
from dgm_core.transport.diagnostics import effective_sample_size, r_hat
from dgm_core.transport.mcmc import pcn
from dgm_core.transport.pressure import cell_centres, solve_pressure
from dgm_core.transport.problems.elliptic import elliptic
from dgm_core.transport.problems.known import LinearGaussian
from dgm_core.transport.problems.solving import Options, solve_elliptic


def manufactured_error(side):
    points = cell_centres(side).requires_grad_()
    x, y = points.unbind(2)
    u, p = (3 * x).sin() + x * y, (math.pi * x).cos() * (2 * math.pi * y).cos()
    flux = u.exp()[..., None] * torch.autograd.grad(p.sum(), points, create_graph=True)[0]
    source = -sum(
        torch.autograd.grad(flux[..., i].sum(), points, retain_graph=True)[0][..., i]
        for i in (0, 1)
    )
    return (solve_pressure(u.detach()[None], source)[0] - p).square().mean().sqrt().item()


def test_the_solver_converges_at_second_order():
    errors = [manufactured_error(side) for side in (10, 20, 40, 80)]
    assert [math.log2(errors[i] / errors[i + 1]) for i in range(3)] == pytest.approx(
        [2] * 3, abs=0.1
    )


def test_the_adjoint_gradient_matches_differences():
    torch.manual_seed(0)
    u, source = torch.randn(2, 5, 5, dtype=torch.float64, requires_grad=True), torch.randn(5, 5)
    assert torch.autograd.gradcheck(lambda field: solve_pressure(field, source), u)


def test_diagnostics_on_chains_with_known_correlation():
    torch.manual_seed(0)
    chains = torch.randn(4, 4000, 20)
    for step in range(1, 4000):
        chains[:, step] = 0.8 * chains[:, step - 1] + 0.6 * chains[:, step]
    assert effective_sample_size(chains).median() == pytest.approx(16_000 / 9, rel=0.12)
    assert r_hat(chains).max() < 1.02
    chains[0] += 1
    assert r_hat(chains).min() > 1.05


def test_pcn_matches_the_closed_form():
    problem = LinearGaussian(12, noise=0.3)
    chains = pcn(problem.log_likelihood, AffineMap.of_prior(problem.prior, 12), 16, 2000, seed=0)
    draws, exact = chains.draws.flatten(0, 1), problem.posterior
    assert chains.r_hat < 1.05 and chains.acceptance == pytest.approx(0.25, abs=0.05)
    assert ((draws.mean(0) - exact.mean) / exact.stddev).abs().max() < 0.1
    assert (draws.std(0) / exact.stddev - 1).abs().max() < 0.06


def test_a_users_sensors_in_any_column_order(tmp_path):
    (table := tmp_path / "wells.csv").write_text("Pressure;Y;X\n0,5;0,3125;0,6875\n-1;0,1;0,2\n")
    problem = elliptic(table, side=8)
    assert (problem.readings.tolist(), problem.noise, problem.truth) == ([0.5, -1], 0.1, None)
    u = torch.randn(1, 64)
    assert problem.predict(u)[0, 0] == pytest.approx(problem.pressure(u)[0, 2, 5].item(), rel=1e-4)
    for text, message in (("x,y\n0.5,1.5\n", "sensor 1 lies outside"), ("a,b\n0,0\n", "x and y")):
        table.write_text(text)
        with pytest.raises(InputError, match=message):
            elliptic(table, side=8)


@pytest.mark.slow
def test_on_a_coarse_grid_the_map_is_near_mcmc_and_the_prior_is_not(tmp_path):
    report = solve_elliptic(elliptic(side=8, noise=0.8), Options(tmp_path, steps=100), 100)
    assert report["mean error"] < 0.25 and report["deviation error"] < 0.15
    assert (
        report["deviation error, best-observed, of the prior"]
        > 2 * report["deviation error, best-observed"]
    )
    assert (tmp_path / "posterior.png").exists() and report["MCMC R-hat"] < 1.05
