"""Seeding torch for a stretch of work, without disturbing the caller's random state."""

import hashlib
import secrets
from collections.abc import Iterator
from contextlib import contextmanager

import torch

CPU = torch.device("cpu")


def random_seed() -> int:
    """A fresh seed, short enough to type."""
    return secrets.randbelow(10**9)


def reseed(device: torch.device, *key: object) -> None:
    """Seed the CPU's generator, and the device's, from `key`."""
    seed = int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=7).digest())
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


@contextmanager
def seeded(seed: int | None, device: torch.device = CPU, *purpose: str) -> Iterator[None]:
    """Within this, the CPU and `device` draw from `seed`. Their states are restored after.

    With None, the work draws from the caller's random state. A `purpose` gives it a stream of its
    own, unrelated to other work under the same seed.
    """
    devices = [] if device.type == "cpu" else [device]
    kind = device.type if devices else "cuda"
    with torch.random.fork_rng(devices, enabled=seed is not None, device_type=kind):
        if seed is not None:
            reseed(device, int(seed), *purpose)
        yield
