"""Tables as points, between which distances mean something."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dgm_core.data.columns import ColumnType, label_keys
from dgm_core.data.examples import Data

MAX_LABELS = 100
"""A column's rarer labels count as one."""


@dataclass(frozen=True)
class Features:
    """Labels become 0/1 columns. A missing number becomes the median, and a 1 in a 0/1 column."""

    numeric: Tensor
    """[d], whether each column holds numbers."""
    medians: Tensor
    deviations: Tensor
    has_gaps: Tensor
    """These three are of the numeric columns."""
    labels: dict[int, Tensor]
    """The commonest codes of each other column, with -1 for a missing cell."""

    @classmethod
    def of(cls, table: Tensor, types: tuple[ColumnType, ...]) -> "Features":
        """The features that suit `table` [n, d]."""
        numeric = torch.tensor([not kind.labels for kind in types])
        numbers, labels = table[:, numeric].double(), {}
        medians = numbers.nanmedian(0).values.nan_to_num()
        deviations = (numbers - numbers.nanmean(0)).square().nanmean(0).sqrt()
        for place in (~numeric).nonzero()[:, 0].tolist():
            codes, counts = table[:, place].nan_to_num(-1).unique(return_counts=True)
            labels[place] = codes[counts.argsort(descending=True, stable=True)[:MAX_LABELS]]
        deviations = deviations.where(deviations > 0, 1)
        return cls(numeric, medians, deviations, numbers.isnan().any(0), labels)

    def __call__(self, table: Tensor, standardise: bool = True) -> Tensor:
        """The points [n, k] of `table` [n, d], in float64. Numbers may keep their own units."""
        numbers = table[:, self.numeric].double()
        gaps = numbers.isnan()
        numbers = numbers.where(~gaps, self.medians)
        if standardise:
            numbers = (numbers - self.medians) / self.deviations
        flags = (table[:, [n]].nan_to_num(-1) == codes for n, codes in self.labels.items())
        return torch.cat([numbers, gaps[:, self.has_gaps], *flags], 1)


def as_points(first: Data, second: Data) -> tuple[Tensor, Tensor]:
    """Two samples in their own units, with columns and labels matched by name.

    A column that is an identifier in either is left out of both.
    """
    if first.values.dim() > 2 or second.values.dim() > 2:
        return first.values, second.values
    identifiers = {*first.identifiers, *second.identifiers}
    first, second = first.without(identifiers, note=True), second.without(identifiers)
    second = second.in_order_of(first.columns)
    if first.values.shape[1] != second.values.shape[1]:
        return first.values, second.values
    types = tuple(map(_shared_type, first.typed_columns(), second.typed_columns()))
    pool = torch.cat([data.with_types(types).values for data in (first, second)])
    points = Features.of(pool, types)(pool, standardise=False).to(pool.dtype)
    return points[: len(first.values)], points[len(first.values) :]


def _shared_type(*columns: tuple[Tensor, ColumnType]) -> ColumnType:
    """Where either column has labels, the type with the labels of both."""
    if not any(kind.labels for _, kind in columns):
        return columns[0][1]
    cells = (kind.series(values.double().numpy()).dropna().unique() for values, kind in columns)
    labels = {key for distinct in cells for key in label_keys(distinct.tolist())}
    return ColumnType("text", tuple(sorted(labels)))
