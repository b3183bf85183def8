"""Runs the operators' float64 comparisons again under each CPU instruction set."""

import os
import platform
import shutil
from pathlib import Path

import pytest
import torch

from dgm_core.ops.kernels import ISA_NAMES, UNAVAILABLE
from tests.support import ROOT, needs_kernels, python

REPORT = "from dgm_core.ops import kernel_report; print(kernel_report()['cpu'])"


def check_operators(root, name, **environment):
    assert name in python("-c", REPORT, cwd=root, **environment).stdout
    run = python(
        "-m", "pytest", "-q", "-k", "matches_float64", "tests/dgm_core/ops", cwd=root, **environment
    )
    assert run.returncode == 0, run.stdout


@pytest.mark.skipif(not os.environ.get("CI") or platform.system() != "Linux", reason="only in CI")
def test_ci_does_not_fall_back_unnoticed():
    assert UNAVAILABLE["cpu"] is None
    assert UNAVAILABLE["cuda"] is None or not (shutil.which("nvcc") and torch.version.cuda)


@needs_kernels
@pytest.mark.parametrize("level", range(2))
def test_each_set_below_the_best(level):
    if level >= torch.ops.dgm_core.cpu_isa():
        pytest.skip(f"{ISA_NAMES[level]} is not below this CPU's best")
    check_operators(ROOT, ISA_NAMES[level], DGM_CORE_ISA=ISA_NAMES[level].lower())


@needs_kernels
@pytest.mark.slow
def test_avx512_source_on_a_cpu_without_it(tmp_path):
    if ISA_NAMES[torch.ops.dgm_core.cpu_isa()] == "AVX-512":
        pytest.skip("the other tests ran real AVX-512")
    leave_out = shutil.ignore_patterns(
        ".*", "*.so", "__pycache__", "build", "data", "runs", "images"
    )
    for name in ("csrc", "dgm_core", "tests/dgm_core/ops"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=leave_out)
    for name in (
        "setup.py",
        "pyproject.toml",
        "README.md",
        "tests/conftest.py",
        "tests/support.py",
    ):
        shutil.copy(ROOT / name, tmp_path / name)
    for name in ("attngan", "data_scripts"):
        Path(tmp_path, name).symlink_to(ROOT / name)
    flags = {"CXXFLAGS": "-DDGM_EMULATE_AVX512 -O1", "CUDA_HOME": str(tmp_path)}
    build = python("setup.py", "build_ext", "--inplace", cwd=tmp_path, **flags)
    assert build.returncode == 0, build.stderr
    check_operators(tmp_path, "AVX-512")
