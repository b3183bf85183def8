"""The `dgm` command. Each subcommand imports what it needs only when it runs."""

from dgm_core.cli import bench, compare, distance, posterior, sample, study, train
from dgm_core.cli.application import new_application, run

app = new_application(
    "Generative methods, statistical distances and transport maps, on fused kernels.\n\n"
    "Example: dgm train wgan-gp --data 8-gaussians --out runs/ring"
)
app.command()(train.train)
app.command()(train.methods)
app.command()(sample.sample)
app.command()(sample.encode)
app.command()(sample.manifold)
app.command()(compare.compare)
app.command()(distance.distance)
app.command()(study.study)
app.command()(posterior.posterior)
app.command()(bench.bench)


def main() -> None:
    run(app, "dgm")
