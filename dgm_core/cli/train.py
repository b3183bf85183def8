from typing import Annotated, Literal

import typer

from dgm_core.cli import options
from dgm_core.cli.plugins import Plugins, import_plugins
from dgm_core.errors import InputError
from dgm_core.memory import keep_freed_memory


def train(
    method: Annotated[str, typer.Argument(help="A name from dgm methods.")],
    data: options.Data,
    out: options.RunFolder,
    preset: Annotated[
        Literal["default", "paper"] | None,
        typer.Option(help="paper: the method as first published, with no aids."),
    ] = None,
    minutes: options.Minutes = None,
    steps: options.Steps = None,
    changes: options.Changes = None,
    config: options.Config = None,
    size: options.ImageSize = 32,
    header: options.Header = None,
    decimal: options.Decimal = None,
    roles: options.Roles = None,
    seed: options.Seed = None,
    checkpoint_every: options.CheckpointEvery = None,
    plugin: Plugins = None,
    device: options.Device = "auto",
    backend: options.Backend = "auto",
) -> None:
    """Train one method. The same command again resumes.

    Example: dgm train wgan-gp --data 8-gaussians --out runs/ring
    """
    from dgm_core.data.dataset import load_data
    from dgm_core.methods import method_named
    from dgm_core.settings import override, read_changes
    from dgm_core.suite.fitting import fit
    from dgm_core.training import MODEL_FILE

    keep_freed_memory()
    import_plugins(plugin)
    settings = read_changes(config, changes or [])
    if preset:
        settings["preset"] = preset
    override(method_named(method).for_tables, settings)  # refuse a misspelt one before loading
    if "steps" in settings and (steps or minutes):
        raise InputError("give one budget: the setting steps, --steps or --minutes")
    fit(
        method,
        load_data(data, size, header, decimal, options.read_roles(roles)),
        seed,
        minutes=minutes,
        steps=settings.pop("steps", steps),
        out=out,
        checkpoint_every=checkpoint_every,
        device=device,
        backend=backend,
        **settings,
    )
    print(out / MODEL_FILE)


def methods(plugin: Plugins = None) -> None:
    """List the methods, each with its default settings and what --preset paper changes.

    Example: dgm methods
    """
    from dataclasses import asdict

    from dgm_core.methods import METHODS

    import_plugins(plugin)
    for name, method in METHODS.items():
        print(name)
        kinds = {"tables": method.for_tables}
        if method.suits_images:
            kinds["images"] = method.for_images
        for kind, settings in kinds.items():
            ignored = method.ignored_settings(on_images=kind == "images")
            shown = (f"{k}={value}" for k, value in asdict(settings).items() if k not in ignored)
            print(f"  {kind}:", *shown)
        if method.as_published:
            print("  paper:", *(f"{k}={value}" for k, value in method.as_published.items()))
