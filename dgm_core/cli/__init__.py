"""The `dgm` command. Each subcommand imports what it needs only when it runs."""

from dgm_core.cli import bench
from dgm_core.cli.application import new_application, run

app = new_application("Generative methods and their fused kernels.")
app.command()(bench.bench)


def main() -> None:
    run(app, "dgm")
