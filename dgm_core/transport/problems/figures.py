"""The figures of `dgm posterior`."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from matplotlib.colors import LinearSegmentedColormap, PowerNorm
from matplotlib.figure import Figure
from torch import Tensor

from dgm_core.data.dataset import Data
from dgm_core.io.plotting import DATA_COLOUR, MODEL_COLOUR, panels
from dgm_core.suite.figures import sample_panels
from dgm_core.transport.problems.elliptic import Elliptic

SHOWN_SAMPLES, BINS = 3, 40


def corner_figure(samples: Tensor, names: Sequence[str], title: str) -> Figure:
    """Histograms of each column of `samples` [n, k] on the diagonal, and of each pair below it."""
    side = max(1.3, 5 / len(names))
    figure, grid = panels(len(names), len(names), side, side)
    shades = LinearSegmentedColormap.from_list("samples", ["white", MODEL_COLOUR, "black"])
    limits = samples.double().quantile(torch.tensor([0.001, 0.999]).double(), 0).T.tolist()
    columns = samples.double().T.numpy()
    for row, line in enumerate(grid):
        for column, axes in enumerate(line):
            if column > row:
                axes.remove()
                continue
            if column == row:
                axes.hist(columns[row], BINS, range=limits[row], color=MODEL_COLOUR)
                axes.set(xlim=limits[row], yticks=[])
            else:
                box, norm = (limits[column], limits[row]), PowerNorm(0.5)
                axes.hist2d(columns[column], columns[row], BINS, range=box, cmap=shades, norm=norm)
                axes.locator_params("y", nbins=3)
                axes.set_ylabel(names[row], parse_math=False)
            axes.locator_params("x", nbins=3)
            axes.set_xlabel(names[column], parse_math=False)
            axes.tick_params(labelsize=8)
            axes.label_outer()
    figure.suptitle(title, parse_math=False)
    return figure


def snapshots_figure(snapshots: Mapping[str, Tensor], exact: Tensor) -> Figure:
    """Samples through training, over exact ones in grey."""
    return sample_panels(snapshots, Data(exact))


def signal_figure(samples: Tensor, exact: Tensor) -> Figure:
    """The mean and deviation of each coordinate, for `samples` and `exact`, both [n, dim]."""
    figure, ((left, right),) = panels(1, 2, 5.5, 3.4)
    for rows, colour, name, width in (
        (exact, DATA_COLOUR, "exact", 4),
        (samples, MODEL_COLOUR, "map", 1),
    ):
        left.plot(rows.mean(0), color=colour, label=name, linewidth=width)
        right.plot(rows.std(0), color=colour, linewidth=width)
    left.set(title="Posterior mean", xlabel="coordinate")
    right.set(title="Standard deviation", xlabel="coordinate", ylim=(0, None))
    left.legend()
    return figure


def fields_figure(problem: Elliptic, samplers: Mapping[str, Tensor]) -> Figure:
    """A row for each sampler, after the truth and the pressure."""
    figure, grid = panels(2, 3 + SHOWN_SAMPLES, 2.3, 2.4)
    first, side = next(iter(samplers.values())), problem.side

    def show(
        axes: Any, field: Tensor, title: str, colours: str, limits: tuple[float, float]
    ) -> None:
        image = axes.imshow(
            field.view(side, side).numpy(),
            colours,
            origin="lower",
            extent=(0, 1, 0, 1),
            clim=limits,
        )
        axes.set_title(title, fontsize=10)
        figure.colorbar(image, location="bottom", shrink=0.8, pad=0.02)

    u = first.mean(0) if problem.truth is None else problem.truth
    name, pressure = "mean" if problem.truth is None else "true", problem.pressure(u)[0]
    peak, spread = float(pressure.abs().max()), float(first.std(0).max())
    show(grid[0, 0], u, f"{name} u", "viridis", (-3, 3))
    show(grid[1, 0], pressure, "its pressure, and sensors", "RdBu_r", (-peak, peak))
    grid[1, 0].scatter(
        *problem.sensors.T,
        16,
        problem.readings,
        cmap="RdBu_r",
        vmin=-peak,
        vmax=peak,
        edgecolors="k",
    )
    for row, (name, samples) in zip(grid, samplers.items(), strict=False):
        show(row[1], samples.mean(0), f"{name}: mean", "viridis", (-1.5, 1.5))
        show(row[2], samples.std(0), "standard deviation", "magma", (0.6 * spread, spread))
        picks = torch.linspace(0, len(samples) - 1, SHOWN_SAMPLES).long()
        for axes, sample in zip(row[3:], samples[picks], strict=True):
            show(axes, sample, "a sample", "viridis", (-3, 3))
    for axes in grid.flat:
        axes.set_axis_off()
    return figure
