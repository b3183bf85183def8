"""Seeds as the commands report them."""

import sys


def announced_seed(seed: int | None) -> int:
    """`seed`, or a random one, which is printed."""
    from dgm_core.randomness import random_seed

    if seed is None:
        seed = random_seed()
        print(f"seed {seed}", file=sys.stderr)
    return seed
