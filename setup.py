"""Builds the kernels. Where they cannot be built, the install goes on with the torch fallback.

The libraries use LibTorch's stable ABI and no Python API, and link the CUDA runtime statically,
so they need not match the torch, Python or CUDA version that later loads them.
"""

import importlib.util
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SOURCES = Path("csrc")
PATTERNS = {"cpu": "*.cpp", "cuda": "*.cu"}
REPORT = Path("dgm_core/ops/build_report.json")
"""Why each missing library is missing. `attngan info` shows it."""
OBJECTS = Path("build/kernels")
"""An editable install keeps them, so that the next compiles only what has changed."""

TORCH_2_11 = "0x020b000000000000"
DEFAULT_CUDA_ARCHITECTURES = "7.5 8.0 9.0"
"""Later GPUs run the code of their family, or compile the last entry's PTX."""
NAMED_ARCHITECTURES = {  # as torch reads TORCH_CUDA_ARCH_LIST
    "Pascal": "6.0 6.1",
    "Volta": "7.0",
    "Turing": "7.5",
    "Ampere": "8.0 8.6",
    "Ampere+Tegra": "8.7",
    "Ada": "8.9",
    "Hopper": "9.0",
    "Blackwell": "10.0 10.3 12.0 12.1",
    "Blackwell+Tegra": "11.0",
}


class CannotBuild(Exception):
    pass


def torch_folder() -> Path:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise CannotBuild("torch was not installed at build time")
    return Path(spec.origin).parent


def cpu_commands() -> tuple[list[str], list[str]]:
    """The commands that compile and link, without what both libraries share."""
    if sys.platform == "win32":
        raise CannotBuild("the kernels need GCC or Clang, and are not built on Windows")
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    if not shutil.which(compiler[0]):
        raise CannotBuild(f"no C++ compiler ({compiler[0]}) was found at install time")
    flags = ["-fPIC", "-fvisibility=hidden", "-ffp-contract=fast", "-Wno-psabi"]
    flags += ["-fno-math-errno", "-fopenmp-simd"]  # vector square roots; no OpenMP runtime
    return [*compiler, "-O3", *flags, *shlex.split(os.environ.get("CXXFLAGS", ""))], compiler


def cuda_commands() -> tuple[list[str], list[str]]:
    architectures = os.environ.get("TORCH_CUDA_ARCH_LIST", "")
    if architectures == "none":  # as `make demo` sets it
        raise CannotBuild("no GPU was found or named at install time: run make install")
    home = os.environ.get("CUDA_HOME")
    nvcc = shutil.which("nvcc", path=Path(home, "bin") if home else None)
    if not nvcc:
        raise CannotBuild("nvcc was not found at install time")
    if not (torch_folder() / "lib/libtorch_cuda.so").exists():
        raise CannotBuild("the torch used at install time has no CUDA support")
    listed = re.findall(r"\d+\.\d|[A-Z][a-z]+(?:\+Tegra)?", architectures)
    wanted = [number for name in listed for number in NAMED_ARCHITECTURES.get(name, name).split()]
    numbers = [name.replace(".", "") for name in wanted or DEFAULT_CUDA_ARCHITECTURES.split()]
    targets = [f"-gencode=arch=compute_{number},code=sm_{number}" for number in numbers]
    targets.append(f"-gencode=arch=compute_{numbers[-1]},code=compute_{numbers[-1]}")
    flags = ["--threads=0", "--expt-relaxed-constexpr", "-Xcompiler=-fPIC,-fvisibility=hidden"]
    return [nvcc, "-O3", *flags, *targets, "-DUSE_CUDA"], [nvcc, "-cudart=static", "-ltorch_cuda"]


def translation_units(sources: list[str], work: Path) -> list[Path]:
    """Each instruction set's file, and all the others as one, which reads torch's headers once."""
    paths = [Path(source) for source in sources]
    apart = [path for path in paths if path.match("isa_*")]
    names = (path.relative_to(SOURCES).as_posix() for path in paths if path not in apart)
    text = "".join(f'#include "{name}"\n' for name in names)
    unity = work / f"operators{paths[0].suffix}"
    if not unity.exists() or unity.read_text() != text:  # or ninja would compile it again
        unity.write_text(text)
    return [*apart, unity]


def build_library(kind: str, sources: list[str], target: Path, work: Path) -> None:
    compile_, link = cpu_commands() if kind == "cpu" else cuda_commands()
    compile_ += ["-std=c++20", f"-DTORCH_TARGET_VERSION={TORCH_2_11}"]
    compile_ += [f"-I{SOURCES.resolve()}", f"-I{torch_folder() / 'include'}"]
    libraries = [f"-L{torch_folder() / 'lib'}", "-ltorch_cpu", "-shared"]
    import ninja

    work.mkdir(parents=True, exist_ok=True)
    with (work / "build.ninja").open("w", encoding="utf-8") as stream:
        plan = ninja.Writer(stream, width=10_000)
        command = ninja.escape(shlex.join(compile_))
        plan.rule("compile", f"{command} -MD -MF $out.d -c $in -o $out", depfile="$out.d")
        command = ninja.escape(shlex.join(link))
        plan.rule("link", f"{command} $in {ninja.escape(shlex.join(libraries))} -o $out")
        units = translation_units(sources, work)
        objects = [f"{unit.name}.o" for unit in units]
        for unit, result in zip(units, objects, strict=True):
            plan.build(result, "compile", str(unit.resolve()))
        plan.build("library", "link", objects)
    # The package's own comes first, since ninja compiles all again after another version's build.
    program = shutil.which("ninja", path=ninja.BIN_DIR) or "ninja"
    run = subprocess.run([program, "-C", work], capture_output=True, text=True, errors="replace")
    print(run.stdout, run.stderr)
    if run.returncode:
        cause = re.search(r"(?:error|fatal) ?:.*", run.stdout + run.stderr)
        raise CannotBuild("the build failed" + (f" ({cause[0][:200]})" if cause else ""))
    shutil.copy(work / "library", target)


class BuildKernels(build_ext):
    def run(self) -> None:
        root = Path() if self.inplace else Path(self.build_lib)
        (root / REPORT).parent.mkdir(parents=True, exist_ok=True)
        work = OBJECTS if self.inplace else Path(self.build_temp)
        reasons: dict[str, str] = {}
        for kind, extension in zip(PATTERNS, self.extensions, strict=True):
            target = Path(self.get_ext_fullpath(extension.name))
            target.unlink(missing_ok=True)
            try:
                if reasons:  # the CUDA library needs the CPU library's schemas
                    raise CannotBuild(reasons["cpu"])
                build_library(kind, extension.sources, target, work / kind)
            except (CannotBuild, OSError, ImportError) as error:
                reasons[kind] = str(error)
                self.warn(f"{kind} kernels left out: {error}")
        (root / REPORT).write_text(json.dumps(reasons))


setup(
    ext_modules=[
        Extension(
            f"dgm_core.ops._{kind}_kernels",
            sorted(path.as_posix() for path in SOURCES.rglob(pattern)),
            py_limited_api=True,
            optional=True,
        )
        for kind, pattern in PATTERNS.items()
    ],
    cmdclass={"build_ext": BuildKernels},
    options={"bdist_wheel": {"py_limited_api": "cp314"}},
)
