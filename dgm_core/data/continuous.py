"""A column of measurements as one standardised channel, and back to its range and precision."""

from dataclasses import dataclass, replace

import numpy as np

from dgm_core.data.columns import LARGEST_INTEGER, Values

MAX_DECIMALS, QUANTILES, STRETCHES = 6, 256, 16


@dataclass(frozen=True)
class Continuous:
    """Values from `low` to `high`, which a `width` straightens to asinh((x − centre)/width).

    That is Johnson's SU family. It spans a logarithm, its mirror image and heavy tails.
    """

    low: float
    high: float
    step: float
    """All values are a whole number of these from `low`, unless it is 0."""
    decimals: int
    centre: float
    width: float
    mean: float = 0.0
    deviation: float = 1.0

    @classmethod
    def of(cls, values: Values) -> "Continuous":
        """The coding of `values` [n], which are finite and not all equal."""
        ordered = np.sort(values)
        low, high = float(ordered[0]), float(ordered[-1])
        plain = cls(low, high, *_precision(ordered), *_straightening(ordered))
        straight = plain.encode(ordered)
        return replace(plain, mean=float(straight.mean()), deviation=float(straight.std(ddof=1)))

    def encode(self, values: Values) -> Values:
        """The channel [n] of `values` [n]."""
        moved = values - self.centre
        straight = np.arcsinh(moved / self.width) if self.width else moved / (self.high - self.low)
        return (straight - self.mean) / self.deviation

    def decode(self, channel: Values) -> Values:
        """The inverse of `encode`. Values beyond the range are reflected, so that none pile up."""
        low, high = self.encode(np.array([self.low - self.step / 2, self.high + self.step / 2]))
        inside = (2 * channel.clip(low, high) - channel).clip(low, high)
        straight = inside * self.deviation + self.mean
        moved = self.width * np.sinh(straight) if self.width else straight * (self.high - self.low)
        values = moved + self.centre
        if self.step:
            steps = ((values - self.low) / self.step).round()
            values = (self.low + self.step * steps).round(self.decimals) + 0.0  # no -0.0
        clipped: Values = values.clip(self.low, self.high)
        return clipped


def _precision(ordered: Values) -> tuple[float, int]:
    """The step and the decimals of rounded values, which may have passed through float32."""
    single = np.abs(ordered).max() < LARGEST_INTEGER and (ordered.astype("f4") == ordered).all()
    for decimals in range(MAX_DECIMALS + 1):
        if np.abs(ordered[[0, -1]]).max() * 10**decimals >= LARGEST_INTEGER:
            break
        rounded = ordered.round(decimals)
        if ((rounded.astype("f4") if single else rounded) == ordered).all():
            units = (rounded * 10**decimals).round().astype(np.int64)
            return int(np.gcd.reduce(units - units[0])) / 10**decimals, decimals
    return 0.0, 0


def _straightening(ordered: Values) -> tuple[float, float]:
    """The centre and width that bring the sorted values nearest to a normal law's quantiles.

    The width is 0 unless that clearly helps. Separate modes would be squeezed, and so are left.
    """
    from scipy.special import ndtri

    ranks = np.linspace(0, len(ordered) - 1, min(len(ordered), QUANTILES)).round().astype(int)
    values, normal = ordered[ranks], ndtri((np.arange(len(ranks)) + 0.5) / len(ranks))

    def misfit(rows: Values) -> Values:
        """1 − r² of the normal probability plot."""
        rows = rows - rows.mean(-1, keepdims=True)
        rows = rows / np.abs(rows).max(-1, keepdims=True).clip(1e-300)
        found: Values = 1 - (rows @ normal) ** 2 / ((rows**2).sum(-1).clip(1) * (normal @ normal))
        return found

    inner = np.quantile(values, [0, 0.1, 0.25, 0.5, 0.75, 0.9, 1])
    plain, median = float(misfit(values)), float(inner[3])
    if plain < 3 / len(values):  # as a normal sample's would be
        return median, 0.0
    spread = inner[4] - inner[2] or inner[-1] - inner[0]
    beyond = spread * np.array([0.01, 0.03, 0.1, 0.3, 1, 3])
    centres, widths = np.meshgrid(
        [*inner, *(inner[0] - beyond), *(inner[-1] + beyond)], spread * np.logspace(-4, 0.5, 10)
    )
    warped = np.arcsinh((values - centres.reshape(-1, 1)) / widths.reshape(-1, 1))
    best = (misfits := misfit(warped)).argmin()

    def finest(row: Values) -> float:
        """The least slope of that plot, in deviations: the width of the narrowest feature."""
        stride = max(2, len(row) // STRETCHES)
        rises, runs = (part[stride:] - part[:-stride] for part in (row, normal))
        return float((rises / runs)[rises > 0].min(initial=np.inf) / row.std())

    gain = finest(warped[best]) / finest(values)
    if gain > 3 or (gain > 1 and misfits[best] < plain / 2):
        return float(centres.flat[best]), float(widths.flat[best])
    return median, 0.0
