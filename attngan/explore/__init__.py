"""Figures that show what words and noise do."""

from attngan.explore.interpolation import interpolate
from attngan.explore.mosaic import tsne_mosaic
from attngan.explore.swap import expand_template, swap_grid

__all__ = ["expand_template", "interpolate", "swap_grid", "tsne_mosaic"]
