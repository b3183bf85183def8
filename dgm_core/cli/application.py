"""What the `dgm` and `attngan` commands share."""

import os
import sys

import typer

from dgm_core.errors import InputError, TrainingInterrupted


def new_application(summary: str) -> typer.Typer:
    """A command with subcommands and plain help, which opens with `summary`."""
    app = typer.Typer(
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(lambda: None)  # so that even a lone command is a subcommand
    return app


def run(app: typer.Typer, name: str) -> None:
    """Run `app`, turning what a user can cause into one line and a non-zero exit."""
    try:
        app(prog_name=name)
    except InputError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        place = f": {os.fsdecode(error.filename)}" if error.filename else ""
        sys.exit(f"error: {error.strerror or error}{place}")
    except TrainingInterrupted as interruption:
        print(interruption, file=sys.stderr)
        sys.exit(130)
