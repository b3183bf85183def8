"""Matplotlib figures without a window or global state, and with users' text kept as text."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from dgm_core.errors import InputError
from dgm_core.io.files import replace_atomically, require_new

DPI = 100
DATA_COLOUR, MODEL_COLOUR = "#b4b4b4", "#0b62a4"


def panels(rows: int, columns: int, width: float = 3.2, height: float = 3.2) -> tuple[Figure, Any]:
    """A figure, and its axes as a [rows, columns] array."""
    figure = Figure((columns * width, rows * height), DPI, layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def to_picture(figure: Figure) -> Image.Image:
    """`figure`, rendered in RGB."""
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def check_new_figure(path: Path) -> None:
    """Before slow work: check that `path` is free, and has a figure's suffix."""
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"{path} must end in .png, .svg or .pdf")
    require_new(path)


def save_figure(figure: Figure, path: Path) -> None:
    """Replace `path` atomically, in the format that its suffix names."""
    with replace_atomically(path) as stream:
        figure.savefig(stream, format=path.suffix[1:].lower())
