"""Reading WebDataset shards: tar files in which a photo and its caption share a name."""

import io
import json
import tarfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from attngan.data.photos import Photo
from dgm_core.errors import InputError
from dgm_core.io.files import decoded
from dgm_core.io.pictures import PHOTO_SUFFIXES


def read_shard(source: Path, name: str) -> Iterator[Photo]:
    """The photos in the file `name` of `source`. Nothing is unpacked."""
    samples: dict[str, dict[str, tarfile.TarInfo]] = defaultdict(dict)
    try:
        with tarfile.open(source / name, "r:") as shard:
            for member in shard:
                key, _, suffix = member.name.rpartition(".")
                if member.isfile() and not Path(member.name).name.startswith("."):
                    samples[key][f".{suffix.lower()}"] = member
            for members in samples.values():
                captions = _captions(shard, members, name)
                for member in (m for suffix, m in members.items() if suffix in PHOTO_SUFFIXES):
                    span = member.offset_data, member.size
                    yield Photo(f"{name}/{member.name}", str(source / name), captions, 0, span=span)
    except (tarfile.TarError, json.JSONDecodeError) as error:
        raise InputError(f"{source / name} is not a readable WebDataset shard: {error}") from None


def _captions(
    shard: tarfile.TarFile, members: dict[str, tarfile.TarInfo], name: str
) -> tuple[str, ...]:
    def text(suffix: str) -> str:
        stream = shard.extractfile(members[suffix]) if suffix in members else None
        return decoded(stream.read(), f"{name}/{members[suffix].name}") if stream else ""

    lines = text(".txt") or text(".caption")
    if not lines.strip() and isinstance(record := json.loads(text(".json") or "{}"), dict):
        lines = record["caption"] if isinstance(record.get("caption"), str) else ""
    return tuple(filter(None, map(str.strip, io.StringIO(lines, newline=None))))
