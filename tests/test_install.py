"""The package as users get it: built from its sdist, and run away from the checkout."""

import tarfile

import pytest
from PIL import Image

from tests.support import ROOT, needs_kernels, python


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    run = python("-m", "build", "--sdist", "--no-isolation", "--outdir", folder)
    assert run.returncode == 0, run.stderr
    return next(folder.iterdir())


def install_and_generate(sdist, folder, **environment):
    """Returns what `attngan info` says."""
    options = "--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir"
    run = python(
        "-m", "pip", "install", *options, "--target", folder / "site", sdist, **environment
    )
    assert run.returncode == 0, run.stderr

    def attngan(*arguments):
        program = folder / "site/bin/attngan"
        run = python(program, *arguments, cwd=folder, PYTHONPATH=str(folder / "site"))
        assert run.returncode == 0, run.stderr
        return run.stdout

    assert Image.open(folder / attngan("generate", "a red bird").strip()).size == (256, 256)
    info = attngan("info")
    assert str(folder / "site") in info
    return info


def test_the_sdist_has_every_kernel_source_and_no_binary(sdist):
    with tarfile.open(sdist) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert {path.relative_to(ROOT).as_posix() for path in ROOT.glob("csrc/*/*")} <= names
    assert not any(name.endswith(".so") for name in names)


@needs_kernels
def test_without_nvcc_the_cpu_kernels_are_built(sdist, tmp_path):
    info = install_and_generate(sdist, tmp_path, CUDA_HOME=str(tmp_path), CXXFLAGS="-O0")
    assert "CPU kernels: fused C++" in info
    assert "CUDA kernels: torch fallback, because nvcc was not found" in info


@pytest.mark.parametrize(
    ("compiler", "reason"), [("absent-c++", "no C++ compiler"), ("false", "the build failed")]
)
def test_without_a_working_compiler_the_fallback_generates(sdist, tmp_path, compiler, reason):
    info = install_and_generate(sdist, tmp_path, CXX=compiler)
    assert f"CPU kernels: torch fallback, because {reason}" in info
