import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from dgm_core.cli import options
from dgm_core.cli.plugins import Plugins, import_plugins
from dgm_core.memory import keep_freed_memory


def compare(
    methods: Annotated[
        list[str] | None, typer.Argument(help="Default: all that suit the data.")
    ] = None,
    data: options.Data = "8-gaussians",
    out: options.RunFolder = Path("comparison"),
    preset: Annotated[
        Literal["both", "default", "paper"],
        typer.Option(help="paper: the methods as first published, with no aids."),
    ] = "both",
    minutes: options.Minutes = None,
    steps: options.Steps = None,
    modes: Annotated[
        int | None,
        typer.Option(min=1, max=1000, help="Clusters to count. Default: 10, if unknown."),
    ] = None,
    size: options.ImageSize = 32,
    header: options.Header = None,
    decimal: options.Decimal = None,
    roles: options.Roles = None,
    seed: options.Seed = None,
    plugin: Plugins = None,
    as_json: options.AsJson = False,
    device: options.Device = "auto",
    backend: options.Backend = "auto",
) -> None:
    """Train methods on the same data, each for the same budget, and score them on held-out data.

    The default budget is half a minute each for a table, and three minutes for images.

    Example: dgm compare vae wgan-gp ddpm --data 8-gaussians --minutes 0.2
    """
    from dgm_core.data.dataset import load_data
    from dgm_core.data.toy import MIXTURES
    from dgm_core.suite import comparison

    keep_freed_memory()
    import_plugins(plugin)
    loaded = load_data(data, size, header, decimal, options.read_roles(roles))
    known = len(MIXTURES[data].centres) if data in MIXTURES else comparison.CLUSTERS
    rows = comparison.compare(
        methods or [],
        loaded,
        out,
        minutes=minutes,
        steps=steps,
        presets=("default", "paper") if preset == "both" else (preset,),
        modes=modes or known,
        seed=seed,
        device=device,
        backend=backend,
    )
    print(json.dumps(list(map(asdict, rows))) if as_json else comparison.table(rows))
