"""What a run trains: which class, with which settings, on which columns, and for how long."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from dgm_core.data.coding import CodedRows, TableCoding
from dgm_core.data.columns import ColumnType
from dgm_core.data.dataset import Data
from dgm_core.data.scaling import Scaling
from dgm_core.errors import InputError
from dgm_core.methods import Method, Settings
from dgm_core.methods.version_1 import as_in_version_1, version_1_settings
from dgm_core.settings import merged, override
from dgm_core.suite.memorisation import most_steps
from dgm_core.suite.model import FORMAT
from dgm_core.training import Budget
from dgm_core.training.distributed import rank

LIMITS = {"steps", "max_passes"}
"""The settings that may change when a run resumes."""


def is_version_1(run: Mapping[str, Any]) -> bool:
    """Whether the run of this description keeps to version 1 of the model file."""
    return isinstance(run.get("setting"), dict) and "version" not in run


@dataclass(frozen=True)
class Recipe:
    """A method, its `defaults` and the user's `settings`, and the data that it will model."""

    kind: type[Method[Any]]
    defaults: Settings
    settings: Settings
    data: Data
    version: int
    """Of the model file that the run writes."""

    @classmethod
    def of(
        cls, kind: type[Method[Any]], data: Data, changes: Mapping[str, Any], run: Mapping[str, Any]
    ) -> "Recipe":
        """For the user's `changes` to the settings, and the description of any `run` to resume."""
        on_images, version = data.values.dim() > 2, 1 if is_version_1(run) else FORMAT.version
        if version == 1:
            kind = as_in_version_1(kind)
            defaults = version_1_settings(kind, on_images, run["setting"])
            data = data if on_images else data.with_types([ColumnType()] * data.values.shape[1])
        else:
            defaults = kind.defaults(on_images, changes.get("preset", "default"))
            data = data.without(data.identifiers, note=not rank())
        if refused := sorted(kind.ignored_settings(on_images) & changes.keys()):
            raise InputError(
                f"{kind.name} does not use {refused[0]} on {'images' if on_images else 'tables'}: "
                "leave that setting out"
            )
        return cls(kind, defaults, override(defaults, changes), data, version)

    @property
    def on_images(self) -> bool:
        return self.data.values.dim() > 2

    def identity(self) -> dict[str, Any]:
        """What must stay the same for the run to resume."""
        free = LIMITS | self.kind.ignored_settings(self.on_images)
        settings = {k: value for k, value in asdict(self.settings).items() if k not in free}
        return {
            "method": self.kind.name,
            "dataset": self.data.digest(),
            "setting": settings,
            "version": self.version,
        }

    def upgraded(self, stored: dict[str, Any], _: dict[str, Any]) -> dict[str, Any]:
        """A stored identity in today's form: a run from before a setting used its default."""
        earlier = {"setting": asdict(self.defaults), "version": 1}
        return merged(json.loads(json.dumps(earlier)), stored)

    def stopping_early(self, budget: Budget, is_given: bool) -> Budget:
        """`budget`, cut on a small table. A version 1 run may be past that, so it keeps its own."""
        if self.on_images or (self.version == 1 and is_given):
            return budget
        # At the default batch size, so that a larger one does not cut the steps.
        most = most_steps(self.settings.max_passes, self.defaults.batch_size, len(self.data.values))
        return replace(budget, steps=min(budget.steps, most))

    def standardised(self) -> tuple[Scaling | TableCoding, CodedRows]:
        """The way to the method's units, and the data in them."""
        values = self.data.values
        if self.on_images or self.version == 1:
            scaling = Scaling.of(values)
            return scaling, CodedRows(scaling.standardise(values))
        coding = TableCoding.of(values, self.data.column_types)
        rows = coding.rows(values)
        whitening = rows.zca() if self.kind.whitens(self.settings, coding.size) else None
        return replace(coding, whitening=whitening), replace(rows, whitening=whitening)
