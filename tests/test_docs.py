"""Runs the docs' quick examples: `sh` and `python` blocks. Slow ones are marked `console`."""

import re
import shlex

import pytest

from tests.support import ROOT, python

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("attngan/weights/*.md")]
EXAMPLES = [
    pytest.param(language, code, id=f"{page.stem}-{language}-{number}")
    for page in PAGES
    for number, (language, code) in enumerate(
        re.findall(r"```(sh|python)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    )
]


@pytest.mark.parametrize(("language", "code"), EXAMPLES)
def test_example(language, code, tmp_path):
    (tmp_path / "captions.txt").write_text("a brown bird\n")
    commands = [["-c", code]]
    if language == "sh":
        commands = [shlex.split(line, comments=True) for line in code.splitlines()]
        commands = [["-m", {"dgm": "dgm_core"}.get(name, name), *rest] for name, *rest in commands]
    for command in commands:
        run = python(*command, cwd=tmp_path, PYTHONPATH=str(ROOT))
        assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
