"""The keypoints of one kind of subject. A skeleton comes with a dataset, and goes into a model."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from dgm_core.errors import InputError

MAX_KEYPOINTS = 200
_SIDE = re.compile(r"^(left|right)[ _]")


@dataclass(frozen=True)
class Skeleton:
    """The names of a subject's keypoints, how they join, and what captions call them."""

    keypoints: tuple[str, ...]
    """Their names. "left wing" and "right wing" are two keypoints of one part, "wing"."""
    bones: tuple[tuple[str, str], ...] = ()
    """Pairs of keypoints."""
    synonyms: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Caption words besides the parts' own names, and the parts that each stands for."""

    def __post_init__(self) -> None:
        if not 0 < len(set(self.keypoints)) == len(self.keypoints) <= MAX_KEYPOINTS:
            raise InputError(f"a skeleton has 1 to {MAX_KEYPOINTS} keypoints, each named once")
        ends = {name for bone in self.bones for name in bone}
        meant = {part for parts in self.synonyms.values() for part in parts}
        if unknown := sorted((ends - set(self.keypoints)) | (meant - set(self.parts))):
            raise InputError(f"the skeleton has no part {unknown[0]!r}: {', '.join(self.parts)}")

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Skeleton":
        """The inverse of `dataclasses.asdict`, after a trip through JSON."""
        return cls(
            tuple(fields["keypoints"]),
            tuple((start, end) for start, end in fields["bones"]),
            {word: tuple(parts) for word, parts in fields["synonyms"].items()},
        )

    @cached_property
    def parts(self) -> tuple[str, ...]:
        """The keypoints' names without their sides, each once."""
        return tuple(dict.fromkeys(map(part_name, self.keypoints)))

    @cached_property
    def part_indices(self) -> list[int]:
        """For each keypoint, its place in `parts`."""
        return [self.parts.index(part_name(name)) for name in self.keypoints]

    @cached_property
    def bone_indices(self) -> list[tuple[int, int]]:
        """For each bone, its ends' places in `keypoints`."""
        return [(self.keypoints.index(a), self.keypoints.index(b)) for a, b in self.bones]

    @cached_property
    def mirrored(self) -> list[int]:
        """For each keypoint, the place of the one that it becomes in a mirror."""
        swap = {"left": "right", "right": "left"}
        opposites = (_SIDE.sub(lambda side: swap[side[1]] + side[0][-1], n) for n in self.keypoints)
        places = {name: index for index, name in enumerate(self.keypoints)}
        return [places.get(opposite, index) for index, opposite in enumerate(opposites)]

    @cached_property
    def words(self) -> dict[str, tuple[int, ...]]:
        """Each word that names parts, and their places in `parts`."""
        own = {
            form: (part,) for part in self.parts if part.isalpha() for form in (part, part + "s")
        }
        named = own | self.synonyms
        return {word: tuple(map(self.parts.index, parts)) for word, parts in named.items() if parts}

    @cached_property
    def subject(self) -> str:
        """The word for the most parts, such as "bird"."""
        return max(self.words, key=lambda word: len(self.words[word]), default="")


def part_name(keypoint: str) -> str:
    """A keypoint's name without "left" or "right"."""
    return _SIDE.sub("", keypoint)
