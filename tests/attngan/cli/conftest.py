import sys

import pytest

from attngan import cli


@pytest.fixture
def attngan(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder. Returns its exit status or message, and its output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli, "keep_freed_memory", lambda: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["attngan", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, capsys.readouterr()

    return run
