"""A discrete variable as thresholds on Gaussian channels, as in a probit model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from dgm_core.data.columns import Values

Indices = NDArray[np.int64]
MARGIN = 3.0
"""Deviations of a level's noise between its centre and its nearest threshold."""
FURTHEST, SLACK = 1.5, 1.5
"""From a threshold to a bit's centre; and the standard errors by which a share may be off."""


@dataclass(frozen=True)
class Levels:
    """Levels that occur `counts` times. Standard normal channels decode to just those shares.

    Ordered levels share one channel. Others get one for each bit of their number, and each bit's
    threshold depends on the bits before it, so no code is invalid.
    """

    counts: tuple[int, ...]
    ordered: bool
    thresholds: tuple[float, ...] = ()
    """For decoding, between each level and the next, if they have been calibrated."""

    @property
    def size(self) -> int:
        """The number of channels."""
        return 1 if self._is_scale else (len(self.counts) - 1).bit_length()

    def encode(self, levels: Indices) -> tuple[Values, Values]:
        """The centres [n, size] of `levels` [n], and the deviations of the noise around them."""
        from scipy.special import ndtri

        if self._is_scale:
            low, high = np.r_[0, self._shares][levels], np.r_[self._shares, 1][levels]
            centre = ndtri((low + high) / 2)
            margin = np.minimum(centre - ndtri(low), ndtri(high) - centre)
            return centre[:, None], np.minimum(margin / MARGIN, 1)[:, None]
        centres, spreads = np.zeros((len(levels), self.size)), np.ones((len(levels), self.size))
        for channel in range(self.size):
            half = 1 << (self.size - 1 - channel)
            splits = levels // (2 * half) * 2 * half + half
            used = splits < len(self.counts)
            share, is_above = self._shares[splits[used] - 1], (levels >= splits)[used]
            threshold, odds = ndtri(share), np.sqrt(share / (1 - share))
            # Near a standardised 0/1 variable's two values, so that a Gaussian fit is right too.
            centre = (0.93 * np.where(is_above, odds, -1 / odds)).clip(
                np.minimum(threshold - FURTHEST, -0.1), np.maximum(threshold + FURTHEST, 0.1)
            )
            centres[used, channel] = centre
            spreads[used, channel] = np.minimum(np.abs(centre - threshold) / MARGIN, 1)
        return centres, spreads

    def decode(self, channels: Values) -> Indices:
        """The levels [n] of `channels` [n, size]."""
        thresholds = self._thresholds
        if self._is_scale:
            return thresholds.searchsorted(channels[:, 0])
        levels = np.zeros(len(channels), np.int64)
        for values, half in self._bits(channels):
            levels += half * (values > np.r_[thresholds, [np.inf] * half][levels + half - 1])
        return levels

    def calibrated(self, channels: Values) -> "Levels":
        """With thresholds moved until a model's `channels` [n, size] give the levels' shares."""
        thresholds, shares = self._thresholds, self._shares
        if self._is_scale:
            moved = np.sort(_moved(thresholds, shares, channels[:, 0]))
            return replace(self, thresholds=tuple(moved.tolist()))
        levels = np.zeros(len(channels), np.int64)
        for values, half in self._bits(channels):
            for start in np.unique(levels[levels + half < len(self.counts)]):
                here, split = levels == start, [start + half - 1]
                thresholds[split] = _moved(thresholds[split], shares[split], values[here])
                levels[here] += half * (values[here] > thresholds[split])
        return replace(self, thresholds=tuple(thresholds.tolist()))

    @property
    def _is_scale(self) -> bool:
        return self.ordered and len(self.counts) > 2

    @property
    def _shares(self) -> Values:
        """For each threshold, the share below it of the rows that reach it."""
        below, splits = np.cumsum([0, *self.counts]), np.arange(1, len(self.counts))
        half = len(self.counts) if self._is_scale else splits & -splits
        start, end = (below[(splits + step).clip(0, len(self.counts))] for step in (-half, half))
        shares: Values = (below[splits] - start) / (end - start)
        return shares

    @property
    def _thresholds(self) -> Values:
        from scipy.special import ndtri

        return np.array(self.thresholds or ndtri(self._shares))

    def _bits(self, channels: Values) -> Iterator[tuple[Values, int]]:
        """Each channel's values, and what its bit adds to a level's number."""
        return ((channels[:, n], 1 << (self.size - 1 - n)) for n in range(self.size))


def _moved(thresholds: Values, shares: Values, values: Values) -> Values:
    """The nearest thresholds that have `shares` of `values` below them, to within chance."""
    slack = SLACK * np.sqrt(shares * (1 - shares) / len(values)) + 1 / len(values)
    low, high = (np.quantile(values, (shares + step).clip(0, 1)) for step in (-slack, slack))
    low, high = np.where(shares > slack, low, -np.inf), np.where(shares + slack < 1, high, np.inf)
    return thresholds.clip(low, high)
