"""Users' own methods, networks and losses, from their Python files."""

import sys
from importlib import util
from pathlib import Path
from typing import Annotated

import typer

from dgm_core.errors import InputError

Plugins = Annotated[
    list[Path] | None, typer.Option(metavar="FILE", help="A Python file with a method of your own.")
]


def import_plugins(files: list[Path] | None) -> None:
    """Run each file, so that what it defines registers itself."""
    for file in files or []:
        spec = util.spec_from_file_location(f"dgm_plugin_{file.stem}", file)
        if spec is None or spec.loader is None:
            raise InputError(f"{file} is not a Python file")
        sys.modules[spec.name] = module = util.module_from_spec(spec)
        spec.loader.exec_module(module)
