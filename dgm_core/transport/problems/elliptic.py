"""An inverse problem: a log permeability field u from a few noisy pressure readings.

It is from Pengchuan Zhang, "Analysis and applications of deep generative models" (2018).
"""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from dgm_core.data.tables import NO_HINTS, TableHints, read_csv
from dgm_core.errors import InputError
from dgm_core.randomness import seeded
from dgm_core.transport.density import AffineMap
from dgm_core.transport.pressure import cell_centres, solve_pressure

SIDE = 40
PRIOR_DEVIATION, PRIOR_LENGTH = 1.25, 0.125
BUMPS = {(0.3, 0.3): 2, (0.7, 0.3): -3, (0.7, 0.7): -2, (0.3, 0.7): 3}
BUMP_WIDTH, NOISE_SHARE = 0.05, 0.1
MAX_SENSORS = 1600
TRUTH_SEED = 0


@dataclass(frozen=True)
class Elliptic:
    """The prior, the forward model and the readings [k]. A field u is flattened to [side²]."""

    prior: AffineMap
    source: Tensor
    sensors: Tensor
    """[k, 2]: x and y."""
    readings: Tensor
    noise: float
    """The readings' standard deviation."""
    truth: Tensor | None
    """ExactTarget only where the readings are simulated."""

    @property
    def side(self) -> int:
        return len(self.source)

    def pressure(self, u: Tensor) -> Tensor:
        """The pressure [n, side, side] for fields `u` [n, side²]."""
        return solve_pressure(u.reshape(-1, self.side, self.side), self.source)

    def predict(self, u: Tensor) -> Tensor:
        """The sensors' readings [n, k] for `u` [n, side²], by bilinear interpolation."""
        grid = (2 * self.sensors - 1).to(u)[None, None]
        return F.grid_sample(self.pressure(u)[None], grid, "bilinear", "border", False)[0, :, 0]

    def log_likelihood(self, u: Tensor) -> Tensor:
        """[n] for `u` [n, side²], up to a constant."""
        return -((self.predict(u) - self.readings.to(u)) / self.noise).square().sum(1) / 2

    def whiten(self, u: Tensor) -> Tensor:
        """`u` [n, side²] in coordinates where the prior is N(0, I)."""
        root = self.prior.root.to(u)
        whitened: Tensor = torch.linalg.solve_triangular(root.T, u, upper=True, left=False)
        return whitened

    def log_density(self, u: Tensor) -> Tensor:
        """The log posterior [n] at `u` [n, side²], up to a constant."""
        return self.log_likelihood(u) - self.whiten(u).square().sum(1) / 2

    def best_observed(self, samples: Tensor, count: int = 10) -> Tensor:
        """Whitened directions [side², count] that move the readings most, near `samples`."""
        rows = [
            torch.autograd.functional.jacobian(self.predict, u[None]).flatten(2)[0] for u in samples
        ]
        directions: Tensor = torch.linalg.svd(torch.cat(rows) @ self.prior.root, False).Vh
        return directions[: min(count, len(self.sensors))].T


def elliptic(
    table: Path | None = None,
    noise: float | None = None,
    side: int = SIDE,
    hints: TableHints = NO_HINTS,
) -> Elliptic:
    """The problem on a `side` × `side` grid, with readings of standard deviation `noise`.

    `table` is a CSV file of the sensors' x and y, by default a 5 × 5 grid. Unless it also has their
    pressure, the readings are simulated.
    """
    if noise is not None and not 0 < noise < math.inf:
        raise InputError(f"the noise must be a positive number, not {noise}")
    axis = torch.linspace(0.1, 0.9, 5)
    sensors, readings = torch.cartesian_prod(axis, axis), None
    if table:
        sensors, readings = _read_sensors(table, hints)
    cells = cell_centres(side).flatten(0, 1)
    covariance = PRIOR_DEVIATION**2 * (-torch.cdist(cells, cells) / PRIOR_LENGTH).exp()
    prior = AffineMap(torch.zeros(side**2), torch.linalg.cholesky(covariance).float().contiguous())
    bumps = (
        -torch.cdist(cells, torch.tensor(list(BUMPS)).double()).square() / (2 * BUMP_WIDTH**2)
    ).exp()
    source = bumps @ torch.tensor(list(BUMPS.values())).double() / (2 * math.pi * BUMP_WIDTH**2)
    problem = Elliptic(prior, source.view(side, side), sensors, torch.empty(0), 1.0, None)
    if readings is not None:
        if not (noise or readings.any()):
            raise InputError(f"all pressures in {table} are zero: give their noise")
        return replace(
            problem, readings=readings, noise=noise or NOISE_SHARE * float(readings.abs().max())
        )
    with seeded(TRUTH_SEED):
        truth = prior(torch.randn(1, side**2))
        noise = noise or NOISE_SHARE * float(problem.pressure(truth).abs().max())
        readings = problem.predict(truth)[0] + noise * torch.randn(len(sensors))
    return replace(problem, readings=readings, noise=noise, truth=truth[0])


def _read_sensors(table: Path, hints: TableHints) -> tuple[Tensor, Tensor | None]:
    array, names = read_csv(table, hints)
    values, found = torch.from_numpy(array).float(), [name.lower() for name in names or ()]
    if values.shape[1] not in (2, 3) or (
        names and sorted(found) not in (["x", "y"], ["pressure", "x", "y"])
    ):
        raise InputError(f"{table} needs the columns x and y, and may have pressure")
    if names:
        values = values[:, [found.index(name) for name in ("x", "y", "pressure") if name in found]]
    if len(values) > MAX_SENSORS or not values.isfinite().all():
        raise InputError(f"{table} must hold up to {MAX_SENSORS:,} sensors, with finite values")
    if (outside := ((values[:, :2] < 0) | (values[:, :2] > 1)).any(1)).any():
        raise InputError(
            f"{table}: sensor {int(outside.nonzero()[0]) + 1} lies outside the unit square"
        )
    return values[:, :2], values[:, 2] if values.shape[1] == 3 else None
