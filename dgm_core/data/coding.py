"""Between a table's columns and the continuous, standardised channels that methods work in."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dgm_core.data.columns import FEW_VALUES, ColumnType, Values
from dgm_core.data.continuous import Continuous
from dgm_core.data.levels import MARGIN, Levels
from dgm_core.errors import InputError

SPIKE_SHARE, SPIKE_COUNT, SPIKE_HEIGHT = 0.02, 10, 4
"""A value is kept exact if it is this common, and this many times as common as its neighbours."""
MAX_WHITENED, VARIANCE_FLOOR = 1024, 1e-4


@dataclass(frozen=True)
class ColumnCoding:
    """A column as a choice among `exact` values, of which None is a missing cell.

    With `continuous` there is one more choice, a measurement, which gets a channel of its own.
    """

    exact: tuple[float | None, ...]
    levels: Levels
    continuous: Continuous | None

    @classmethod
    def of(cls, values: Values, kind: ColumnType) -> "ColumnCoding":
        """The coding of a column's `values` [n]."""
        missing = np.isnan(values)
        distinct, counts = np.unique(values[~missing], return_counts=True)
        few = len(distinct) <= min(FEW_VALUES, max(2, int(counts.sum()) // 3))
        is_exact = np.ones(len(distinct), bool)
        if not few and not kind.labels:
            neighbours = np.maximum(np.r_[0, counts[:-1]], np.r_[counts[1:], 0])
            spikes = counts >= np.maximum(SPIKE_HEIGHT * neighbours, SPIKE_SHARE * len(values))
            is_exact = spikes & (counts >= SPIKE_COUNT)
            is_exact |= (~is_exact).sum() < 2
        exact: list[float | None] = [*distinct[is_exact].tolist()]
        totals = counts[is_exact].tolist()
        if missing.any():
            exact, totals = [*exact, None], [*totals, int(missing.sum())]
        if is_exact.all():
            return cls(tuple(exact), Levels(tuple(totals), kind.ordered or not kind.labels), None)
        measured = np.repeat(distinct[~is_exact], counts[~is_exact])
        return cls(tuple(exact), Levels((*totals, len(measured)), False), Continuous.of(measured))

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "ColumnCoding":
        """The inverse of `dataclasses.asdict`."""
        own = stored["levels"]
        levels = Levels(tuple(own["counts"]), own["ordered"], tuple(own["thresholds"]))
        continuous = stored["continuous"] and Continuous(**stored["continuous"])
        return cls(tuple(stored["exact"]), levels, continuous)

    @property
    def size(self) -> int:
        """The number of channels. A constant column has none."""
        return self.levels.size + (self.continuous is not None)

    def encode(self, values: Values) -> tuple[Values, Values]:
        """The centres [n, size] of `values` [n], and the deviations of the noise around them.

        A value that a discrete column never had counts as the nearest that it had.
        """
        known = np.array([value for value in self.exact if value is not None])
        missing = np.isnan(values)
        if missing.any() and None not in self.exact:
            raise InputError("a cell is missing in a column where the training data had none")
        levels = ((known[1:] + known[:-1]) / 2).searchsorted(values)
        levels[missing] = len(self.exact) - 1
        if self.continuous is None:
            return self.levels.encode(levels)
        measured = ~missing & ~np.isin(values, known)
        centres, spreads = self.levels.encode(np.where(measured, len(self.exact), levels))
        channel = np.where(measured, self.continuous.encode(values), 0)
        return np.c_[centres, channel], np.c_[spreads, ~measured]

    def decode(self, channels: Values) -> Values:
        """The values [n] of `channels` [n, size]."""
        levels = self.levels.decode(channels)
        values: Values = np.array([*self.exact, None], np.float64)[levels]
        if self.continuous is None:
            return values
        return np.where(levels < len(self.exact), values, self.continuous.decode(channels[:, -1]))


@dataclass(frozen=True)
class TableCoding:
    """Each column's coding, and then a whitening of all their channels together, or None."""

    columns: tuple[ColumnCoding, ...]
    whitening: Tensor | None = None

    @classmethod
    def of(cls, table: Tensor, types: tuple[ColumnType, ...]) -> "TableCoding":
        """The coding of `table` [n, d], without whitening."""
        columns = tuple(map(ColumnCoding.of, _columns(table), types))
        if not any(column.size for column in columns):
            raise InputError("all values of the data are the same: there is nothing to learn")
        return cls(columns)

    @property
    def size(self) -> int:
        """The number of channels."""
        return sum(column.size for column in self.columns)

    def rows(self, table: Tensor) -> "CodedRows":
        """`table` [n, d], ready to train on."""
        centres, spreads = torch.empty(2, len(table), self.size)
        for column, values, span in zip(self.columns, _columns(table), self._spans(), strict=True):
            centres[:, span], spreads[:, span] = map(torch.from_numpy, column.encode(values))
        return CodedRows(centres, spreads if spreads.any() else None, self.whitening)

    def standardise(self, table: Tensor) -> Tensor:
        """The channels [n, size] of `table` [n, d], without noise."""
        centres = self.rows(table).centres
        return centres if self.whitening is None else centres @ self.whitening

    def restore(self, standard: Tensor) -> Tensor:
        """The inverse of `standardise`, in float64. Any finite row decodes to valid cells."""
        values = [column.decode(channels) for column, channels in self._by_column(standard)]
        return torch.from_numpy(np.stack(values, 1))

    def calibrated(self, standard: Tensor) -> "TableCoding":
        """So that a model's samples `standard` [n, size] decode to each level in its true share."""
        columns = (
            replace(column, levels=column.levels.calibrated(channels))
            for column, channels in self._by_column(standard)
        )
        return replace(self, columns=tuple(columns))

    def _by_column(self, standard: Tensor) -> list[tuple[ColumnCoding, Values]]:
        channels = standard.double()
        if self.whitening is not None:
            channels = torch.linalg.solve(self.whitening.double(), channels, left=False)
        parts = (channels[:, span].numpy() for span in self._spans())
        return list(zip(self.columns, parts, strict=True))

    def _spans(self) -> list[slice]:
        ends = np.cumsum([column.size for column in self.columns]).tolist()
        return list(map(slice, [0, *ends], ends))


@dataclass(frozen=True)
class CodedRows:
    """Training examples [n, ...]. Discrete cells get new noise at each draw, as dequantisation."""

    centres: Tensor
    spreads: Tensor | None = None
    whitening: Tensor | None = None

    def to(self, device: torch.device) -> "CodedRows":
        """The same rows on `device`."""
        rest = (
            None if part is None else part.to(device) for part in (self.spreads, self.whitening)
        )
        return CodedRows(self.centres.to(device), *rest)

    def zca(self) -> Tensor | None:
        """The ZCA whitening [size, size] of the rows, if there are enough to measure one.

        It only widens the narrow directions. The wide ones, where clusters lie, keep their weight.
        """
        if self.centres.shape[1] > min(MAX_WHITENED, len(self.centres) // 3):
            return None
        covariance = torch.atleast_2d(self.centres.double().T.cov())
        if self.spreads is not None:
            covariance += self.spreads.square().mean(0).diag()
        variances, axes = torch.linalg.eigh(covariance)
        whitening: Tensor = axes * variances.clamp(VARIANCE_FLOOR, 1).rsqrt() @ axes.T
        return whitening.float()

    def all(self) -> Tensor:
        """One draw of every standardised example."""
        return self.at(slice(None))

    def at(self, places: Tensor | slice) -> Tensor:
        """The standardised examples at `places` [m]."""
        rows = self.centres[places]
        if self.spreads is not None:
            noise = torch.randn_like(rows).clamp(-0.9 * MARGIN, 0.9 * MARGIN)
            rows = rows + self.spreads[places] * noise
        return rows if self.whitening is None else rows @ self.whitening


def _columns(table: Tensor) -> Any:
    return (column.double().numpy() for column in table.T)
