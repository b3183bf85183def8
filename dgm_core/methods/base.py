"""What a generative method is. Subclassing `Method` with a name enters it in METHODS."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Annotated, Any, ClassVar, Literal

import torch
from annotated_types import Interval
from torch import Tensor, nn

from dgm_core.errors import InputError
from dgm_core.networks import tables
from dgm_core.networks.images import Shape
from dgm_core.settings import BatchSize, Count, Decay, Positive, Size, Steps

Draw = Callable[[], Tensor]
"""Gives a new batch of standardised data."""
Losses = Iterator[tuple[str, Tensor]]
"""Pairs of a network's attribute name and its loss. Each is descended before the next is made."""

Preset = Literal["default", "paper"]
Codes = Annotated[int, Interval(ge=0, le=8192)]

CALIBRATION_ROWS = 4096
NO_AIDS = {"preset": "paper", "whiten": False, "max_passes": 0, "smoothing": False}

METHODS: dict[str, type["Method[Any]"]] = {}


@dataclass(frozen=True)
class Settings:
    """What every method has. `learning_rate` and `betas` are Adam's."""

    steps: Steps = 4000
    batch_size: BatchSize = 256
    learning_rate: Positive = 2e-3
    betas: tuple[Decay, Decay] = (0.9, 0.99)
    width: Size = 128
    """Of hidden layers for tables, and of the first convolution for images."""
    _: KW_ONLY
    preset: Preset = "default"
    """The paper preset starts from the published settings, and drops the aids that have none."""
    whiten: bool = True
    """For tables: train on decorrelated columns."""
    max_passes: Count = 1000
    """For tables: early stopping, under any budget, after this many passes. 0 is no limit."""
    smoothing: bool = True
    """For tables: add the least noise that keeps samples as far from the rows as new rows are."""


class Method[S: Settings](nn.Module):
    """Networks, their losses and a sampler, all on standardised data.

    `shape` is one example's: (d,) or (c, h, w). Each attribute that is a network gets its own
    optimiser. A subclass gives its default settings as `for_tables` and `for_images`.
    """

    name: ClassVar[str]
    for_tables: S
    for_images: S
    as_published: ClassVar[Mapping[str, Any] | None] = None
    """What the paper preset changes in either, if the method has one."""
    suits_images: ClassVar[bool] = True
    aided: bool
    """False under the paper preset."""
    resolution: Tensor
    """The finest scale that the training data shows. Below it, a method would only memorise."""

    def __init_subclass__(cls, name: str | None = None) -> None:
        super().__init_subclass__()
        if name:
            cls.name, METHODS[name] = name, cls

    def __init__(self, shape: Shape, settings: S) -> None:
        super().__init__()
        self.shape, self.settings = shape, settings
        self.on_images, self.aided = len(shape) > 1, settings.preset != "paper"
        self.register_buffer("resolution", torch.tensor(0.01))
        self.build()

    @classmethod
    def class_for(cls, shape: Shape) -> type["Method[S]"]:
        """The class to build for examples of `shape`, where tables and images each have one."""
        return cls

    @classmethod
    def defaults(cls, on_images: bool, preset: Preset = "default") -> S:
        """The settings that a run starts from."""
        usual: S = cls.for_images if on_images else cls.for_tables
        if preset != "paper":
            return usual
        if cls.as_published is None:
            raise InputError(f"{cls.name} has no paper preset")
        return replace(usual, **{**NO_AIDS, **cls.as_published})

    @classmethod
    def ignored_settings(cls, on_images: bool) -> set[str]:
        """The settings that have no effect on this kind of data. `fit` refuses them."""
        return {"whiten", "max_passes", "smoothing"} if on_images else set()

    @classmethod
    def whitens(cls, settings: S, size: int) -> bool:
        """Whether to decorrelate a table of `size` channels."""
        return settings.whiten

    @classmethod
    def check(cls, shape: Shape) -> None:
        """Raise InputError for examples that the method cannot take."""

    def build(self) -> None:
        """Make the networks."""
        raise NotImplementedError

    def losses(self, draw: Draw, progress: float) -> Losses:
        """One training step: yield each network's name and scalar loss, in the order of updates.

        `draw()` gives a batch [batch size, *shape], and `progress` runs from 0 to 1.
        """
        raise NotImplementedError

    def sample(self, count: int) -> Tensor:
        """Standardised samples [count, *shape]."""
        raise NotImplementedError

    def calibrate(self, draw: Draw) -> None:
        """Measure what the sampler needs, once the weights are fixed."""
        for network in self.children():
            if isinstance(network, tables.Generator) and self.aided:
                batches = -(-CALIBRATION_ROWS // self.settings.batch_size)
                network.prune_outlier_codes(
                    torch.cat([draw() for _ in range(batches)])[:CALIBRATION_ROWS]
                )

    def noise(self, *shape: int) -> Tensor:
        """Standard normal noise of `shape`, on the method's device."""
        return torch.randn(shape, device=self.resolution.device)

    def annealed_scale(self, progress: float) -> Tensor:
        """A noise level that falls from the data's whole extent to its resolution.

        Mass moves between modes only while noise makes them overlap, so this fixes their shares.
        """
        scale: Tensor = 1.5 * self.resolution ** min(1.0, progress / 0.7)
        return scale


def method_named(name: str) -> type[Method[Any]]:
    """The class in METHODS, or an InputError that lists the names."""
    if name not in METHODS:
        raise InputError(f"there is no method {name!r}: choose from {', '.join(METHODS)}")
    return METHODS[name]


def titled(method: str, preset: Preset) -> str:
    """A method's name in tables and figures."""
    return f"{method} (paper)" if preset == "paper" else method
