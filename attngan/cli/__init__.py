"""The `attngan` command. Each subcommand imports what it needs only when it runs."""

from attngan.cli import (
    bench,
    evaluate,
    explore,
    export,
    generate,
    import_,
    info,
    matching,
    prepare,
    serve,
    train,
)
from dgm_core.cli.application import new_application, run
from dgm_core.memory import keep_freed_memory

app = new_application(
    "Turn captions into images, and train the models that do it.\n\n"
    'Example: attngan generate "a small red bird" -n 4'
)
app.command()(generate.generate)
app.command()(prepare.prepare)
app.command()(train.train)
app.command()(evaluate.evaluate)
app.command()(matching.score)
app.command()(matching.search)
app.add_typer(explore.app, name="explore")
app.command()(serve.serve)
app.command()(export.export)
app.command("import")(import_.import_)
app.command()(bench.bench)
app.command()(info.info)


def main() -> None:
    """Run the command in `sys.argv`, and exit."""
    keep_freed_memory()
    run(app, "attngan")
