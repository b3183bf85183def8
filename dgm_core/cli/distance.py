import json
from typing import Annotated

import typer

from dgm_core.cli import options

Sample = Annotated[str, typer.Argument(help="A table, a folder or a built-in set, as for train.")]


def distance(
    a: Sample,
    b: Sample,
    kind: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="mmd, wasserstein, sliced-wasserstein, frechet, neural, kl, reverse-kl, pearson, "
            "hellinger, jensen-shannon, total-variation, fisher, sliced-fisher, stein or all. "
            "Repeatable. Default: the first three.",
        ),
    ] = None,
    p: Annotated[float, typer.Option("-p", min=1, help="The Wasserstein distances' order.")] = 2,
    rows: Annotated[
        int | None, typer.Option(min=2, help="Use this many of each, at random.")
    ] = None,
    size: options.ImageSize = 32,
    header: options.Header = None,
    decimal: options.Decimal = None,
    roles: options.Roles = None,
    seed: Annotated[int, typer.Option(min=0, max=2**63 - 1, metavar="N")] = 0,
    as_json: options.AsJson = False,
    device: options.Device = "auto",
    backend: options.Backend = "auto",
) -> None:
    """Distances between two samples, and a test of whether they differ.

    Example: dgm distance data.csv samples.csv --kind mmd --kind kl
    """
    import torch

    from dgm_core.data.dataset import check_roles, read_data
    from dgm_core.data.features import as_points
    from dgm_core.data.tables import TableHints
    from dgm_core.devices import resolve_device
    from dgm_core.distances import distances_between
    from dgm_core.io.markdown import markdown_table
    from dgm_core.randomness import seeded

    target = resolve_device(device)
    hints = TableHints(header, decimal, options.read_roles(roles))
    samples = [read_data(source, size, hints) for source in (a, b)]
    check_roles(hints.roles, *samples)
    x, y = as_points(*samples)
    if rows:
        with seeded(seed):
            x, y = (values[torch.randperm(len(values))[:rows]] for values in (x, y))
    found = distances_between(x.to(target), y.to(target), kind or (), p, seed, backend)
    print(json.dumps(found) if as_json else markdown_table(["distance", "value"], found.items()))
