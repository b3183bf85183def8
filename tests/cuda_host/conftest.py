import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest
import torch

from tests.support import ROOT


@pytest.fixture(scope="session")
def host_program(tmp_path_factory):
    """Compiles one of this folder's programs with the given sanitizers."""
    if not shutil.which("c++"):
        pytest.skip("there is no C++ compiler")
    includes = [ROOT / "csrc", Path(torch.__file__).parent / "include"]

    @cache
    def build(name, sanitizers):
        program = tmp_path_factory.mktemp("host") / name
        flags = ["-std=c++20", "-O0", "-g1", "-pthread", "-fno-sanitize-recover=all"]
        flags += [f"-fsanitize={sanitizers}", *(f"-I{folder}" for folder in includes)]
        source = Path(__file__).with_name(f"{name}.cpp")
        subprocess.run(["c++", *flags, source, "-o", program], check=True)
        # Sanitizer runtimes up to GCC 13 can crash under a recent kernel's address randomisation.
        fixed_addresses = ["setarch", "-R"]
        works = shutil.which("setarch") and not subprocess.call([*fixed_addresses, "true"])
        return [*fixed_addresses, program] if works else [program]

    return build
