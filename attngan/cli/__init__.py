"""The `attngan` command. Each subcommand imports what it needs only when it runs."""

import os
import sys

import typer

from attngan.cli import evaluate, explore, export, generate, import_, info, prepare, train
from dgm_core.errors import InputError, TrainingInterrupted
from dgm_core.memory import keep_freed_memory

app = typer.Typer(
    help="Turn captions into images, and train the models that do it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(generate.generate)
app.command()(prepare.prepare)
app.command()(train.train)
app.command()(evaluate.evaluate)
app.add_typer(explore.app, name="explore")
app.command()(export.export)
app.command("import")(import_.import_)
app.command()(info.info)


def main() -> None:
    keep_freed_memory()
    try:
        app(prog_name="attngan")
    except InputError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        place = f": {os.fsdecode(error.filename)}" if error.filename else ""
        sys.exit(f"error: {error.strerror or error}{place}")
    except TrainingInterrupted as interruption:
        print(interruption, file=sys.stderr)
        sys.exit(130)
