from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dgm_core.cli import options
from dgm_core.cli.plugins import Plugins, import_plugins
from dgm_core.cli.seeds import announced_seed

if TYPE_CHECKING:
    from dgm_core.suite.model import Model

Run = Annotated[Path, typer.Argument(help="A run's folder, or a model file.")]
Out = Annotated[
    Path, typer.Option(metavar="FILE", help="A new .csv, .parquet, .npy or picture file.")
]


def sample(
    run: Run,
    out: Out,
    count: Annotated[
        int | None, typer.Option("-n", "--count", min=1, help="Default: 1,000 rows or 64 images.")
    ] = None,
    seed: options.Seed = None,
    plugin: Plugins = None,
    device: options.Device = "auto",
    backend: options.Backend = "auto",
) -> None:
    """Draw samples, in the data's own units.

    Example: dgm sample runs/ring -n 5000 --out samples.csv
    """
    from dgm_core.suite.sample_files import check_new_samples, save_samples

    model = _load(run, plugin, device, backend)
    count = count or (64 if model.method.on_images else 1000)
    check_new_samples(out, (count, *model.shape))
    save_samples(model, model.sample(count, announced_seed(seed)), out)


def encode(
    run: Run,
    data: options.Data,
    out: Out,
    reconstruct: Annotated[
        bool, typer.Option("--reconstruct", help="Decode the codes again.")
    ] = False,
    header: options.Header = None,
    decimal: options.Decimal = None,
    plugin: Plugins = None,
    device: options.Device = "auto",
    backend: options.Backend = "auto",
) -> None:
    """Write an autoencoder's latent codes of some data, or its reconstructions.

    Example: dgm encode runs/vae --data table.csv --out codes.csv
    """
    from dgm_core.data.tables import TableHints
    from dgm_core.suite.sample_files import check_new_samples, save_samples, save_values

    model = _load(run, plugin, device, backend)
    values = model.read(data, TableHints(header, decimal))
    check_new_samples(out, tuple(values.shape) if reconstruct else (len(values), 1))
    if reconstruct:
        save_samples(model, model.reconstruct(values), out)
    else:
        codes = model.encode(values)
        save_values(codes, tuple(f"z{axis + 1}" for axis in range(codes.shape[1])), out)


def manifold(
    run: Run,
    out: Out,
    side: Annotated[int, typer.Option(min=2, max=50, help="Points along each axis.")] = 16,
    plugin: Plugins = None,
    device: options.Device = "auto",
    backend: options.Backend = "auto",
) -> None:
    """Draw an autoencoder's decoder over a grid of its latent space.

    Example: dgm manifold runs/vae --out manifold.png
    """
    from dgm_core.suite.sample_files import check_new_samples, save_samples

    model = _load(run, plugin, device, backend)
    check_new_samples(out, (side**2, *model.shape))
    save_samples(model, model.manifold(side), out)


def _load(run: Path, plugins: list[Path] | None, device: str, backend: options.Backend) -> "Model":
    from dgm_core.suite.model import load

    import_plugins(plugins)
    return load(run, device, backend)
