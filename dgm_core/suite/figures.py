"""Samples beside their data: a sheet of images, a scatter of two columns, or a histogram of one."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

from dgm_core.data.dataset import Data
from dgm_core.io.pictures import tile, to_pictures
from dgm_core.io.plotting import DATA_COLOUR, MODEL_COLOUR, panels, to_picture

MAX_POINTS, MAX_IMAGES = 2000, 36


def sheet(images: Tensor, low: float, high: float) -> Image.Image:
    """`images` [n, c, h, w] with values from `low` to `high`, in a grid."""
    shown = images[:, :3] if images.shape[1] >= 3 else images[:, :1].expand(-1, 3, -1, -1)
    scaled = (2 * (shown.float() - low) / (high - low) - 1).clamp(-1, 1)
    return tile(to_pictures(scaled), math.ceil(len(images) ** 0.5))


def scatter(samples: Tensor, data: Data) -> Image.Image:
    """A plot of two columns of `samples` [n, d], over those of `data`."""
    figure, axes = panels(1, 1, 5, 5)
    draw_samples(axes[0, 0], samples, data)
    return to_picture(figure)


def draw_samples(axes: Any, samples: Tensor, data: Data) -> None:
    """Draw `samples` [n, ...] on matplotlib's `axes`: images in a grid, or rows over `data`."""
    real = data.values
    if real.dim() > 2:
        axes.imshow(np.asarray(sheet(samples[:MAX_IMAGES], float(real.min()), float(real.max()))))
        axes.set_axis_off()
        return
    real = real[torch.linspace(0, len(real) - 1, min(len(real), MAX_POINTS)).long()]
    shown = _plotted_columns(real, data)
    real, samples = real[:, shown], samples[:, shown]
    filled = real.where(~real.isnan(), real.nanmedian(0).values.nan_to_num())
    low, high = filled.amin(0), filled.amax(0)
    margin = ((high - low) / 6).where(high > low, 1)
    limits = torch.stack([low - margin, high + margin], 1).tolist()
    for rows, colour in ((real, DATA_COLOUR), (samples[:MAX_POINTS], MODEL_COLOUR)):
        if real.shape[1] == 1:
            axes.hist(rows[:, 0].numpy(), 100, limits[0], density=True, color=colour, alpha=0.6)
        else:
            axes.scatter(*rows[:, :2].T.numpy(), s=3, color=colour, linewidths=0)
            axes.set(xlim=limits[0], ylim=limits[1])
    names = [data.columns[place] for place in shown] if data.columns else []
    for label, name in zip((axes.set_xlabel, axes.set_ylabel), names, strict=False):
        label(name[:40], parse_math=False)


def _plotted_columns(rows: Tensor, data: Data) -> list[int]:
    """The first two columns of measurements, or failing those, of anything."""

    def is_discrete(place: int) -> bool:
        return (
            bool(data.column_types[place].labels) or len(rows[:, place].nan_to_num().unique()) < 3
        )

    return sorted(range(min(rows.shape[1], 100)), key=is_discrete)[:2]


def sample_panels(samples: Mapping[str, Tensor], data: Data) -> Figure:
    """A titled panel for each set of samples."""
    rows = math.ceil(len(samples) / (5 if len(samples) <= 15 else 6))
    figure, grid = panels(rows, math.ceil(len(samples) / rows), 2.4, 2.5)
    for axes in grid.flat[len(samples) :]:
        axes.set_axis_off()
    for axes, (title, drawn) in zip(grid.flat, samples.items(), strict=False):
        draw_samples(axes, drawn, data)
        axes.set_title(title, parse_math=False, fontsize=10)
    return figure
