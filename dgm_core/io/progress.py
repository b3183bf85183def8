"""A progress bar for a plain iteration, on standard error and only on a terminal."""

import sys
from collections.abc import Iterable, Iterator


def track[Item](items: Iterable[Item], title: str, total: int) -> Iterator[Item]:
    """Yield the `total` `items`, under a bar named `title`."""
    if not sys.stderr.isatty():
        yield from items
        return
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True, soft_wrap=True)
    with Progress(console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        yield from bar.track(items, total, description=title)
