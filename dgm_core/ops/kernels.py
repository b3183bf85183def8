"""Loading the compiled kernels, and deciding when to use them."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, get_args

import torch
from torch import Tensor
from torch.autograd import forward_ad

from dgm_core.errors import InputError

Backend = Literal["auto", "fused", "torch"]

ISA_NAMES = ("portable", "AVX2", "AVX-512")
_FOLDER = Path(__file__).parent


def _load(kind: str) -> str | None:
    """Load the "cpu" or "cuda" library. Returns why that was not possible, or None."""
    libraries = sorted(_FOLDER.glob(f"_{kind}_kernels.*"))
    if not libraries:
        report = _FOLDER / "build_report.json"
        reasons = json.loads(report.read_bytes()) if report.exists() else {}
        return str(reasons.get(kind, "the kernels were not built: install the package with pip"))
    try:
        torch.ops.load_library(str(libraries[0]))
    except OSError as error:
        return f"the kernels do not load with this torch ({error.__cause__ or error})"
    return None


UNAVAILABLE: dict[str, str | None] = {"cpu": _load("cpu")}
UNAVAILABLE["cuda"] = UNAVAILABLE["cpu"] or _load("cuda")  # the CPU library holds the schemas
HAVE_SCHEMAS = UNAVAILABLE["cpu"] is None


_LAUNCH_FAILURES: dict[int, str | None] = {}


def _launch_failure(gpu: int) -> str | None:
    """Why the CUDA kernels cannot launch on this GPU, or None. It tries once.

    The library loads even where it holds no code for the GPU, or the driver is too old for it.
    """
    if gpu not in _LAUNCH_FAILURES:
        try:
            _launch_trial(torch.device("cuda", gpu))
            _LAUNCH_FAILURES[gpu] = None
        except RuntimeError as error:
            cause = str(error).strip().partition("\n")[0]
            _LAUNCH_FAILURES[gpu] = f"the kernels do not launch on cuda:{gpu} ({cause})"
    return _LAUNCH_FAILURES[gpu]


def _is_exporting() -> bool:
    """Run, not traced: torch 2.11's compiler would take the answer to be yes."""
    return torch.compiler.is_exporting()


# As torch.compiler.assume_constant_result does, which would import the whole compiler.
for _function in (_launch_failure, _is_exporting):
    _function._dynamo_marked_constant = True  # type: ignore[union-attr]


def _launch_trial(device: torch.device) -> None:
    """A refused launch raises at once, so this does not wait for the device."""
    rows = torch.empty(1, 1, dtype=torch.float32, device=device)
    torch.ops.dgm_core.mix_rows(rows, None, rows[0])


def kernel_report() -> dict[str, str]:
    """Under the keys "cpu" and "cuda": which kernels run, or why torch's run in their place."""
    report = {kind: f"torch fallback, because {why}" for kind, why in UNAVAILABLE.items() if why}
    if HAVE_SCHEMAS:
        report["cpu"] = f"fused C++ ({ISA_NAMES[torch.ops.dgm_core.cpu_isa()]})"
    if "cuda" not in report:
        report["cuda"] = _cuda_report()
    return dict(sorted(report.items()))


def _cuda_report() -> str:
    if not torch.cuda.is_available():
        return "fused CUDA, but no GPU is visible"
    gpus = range(torch.cuda.device_count())
    failures = [failure for gpu in gpus if (failure := _launch_failure(gpu))]
    if not failures:
        return "fused CUDA"
    fallback = f"torch fallback, because {' and '.join(failures)}"
    return fallback if len(failures) == len(gpus) else f"fused CUDA, but in part {fallback}"


class _Scope(threading.local):
    backend: Backend = "auto"


_SCOPE = _Scope()


@contextmanager
def using_backend(backend: Backend) -> Iterator[None]:
    """Within this, on this thread, operators that are called with "auto" use `backend`.

    "auto" leaves any enclosing choice in force.
    """
    before, _SCOPE.backend = _SCOPE.backend, resolved(backend)
    try:
        yield
    finally:
        _SCOPE.backend = before


def resolved(backend: Backend) -> Backend:
    """`backend`, or for "auto" the one that `using_backend` has set."""
    if backend not in get_args(Backend):
        raise InputError(f"backend must be auto, fused or torch, not {backend!r}")
    return _SCOPE.backend if backend == "auto" else backend


def use_fused(operator: str, backend: Backend, tensor: Tensor, obstacle: str | None = None) -> bool:
    """Whether to run the compiled kernel. `obstacle` is the operator's own reason why it cannot."""
    backend = resolved(backend)
    if backend == "torch":
        return False
    obstacle = obstacle or _common_obstacle(tensor)
    if obstacle and backend == "fused":
        raise InputError(f"the fused {operator} cannot run: {obstacle}")
    return not obstacle


def use_cpu_only_kernel(
    operator: str, backend: Backend, tensor: Tensor, obstacle: str | None = None
) -> bool:
    """`use_fused` for eager float32 CPU kernels. Elsewhere, any backend means torch's operators."""
    if not tensor.is_cpu or tensor.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
        return False
    return not torch.compiler.is_compiling() and use_fused(operator, backend, tensor, obstacle)


def use_cuda_only_kernel(operator: str, backend: Backend, tensor: Tensor) -> bool:
    """The same for eager CUDA kernels, which take every type but float64."""
    eager = tensor.is_cuda and tensor.dtype != torch.float64 and not torch.compiler.is_compiling()
    return eager and use_fused(operator, backend, tensor)


def _common_obstacle(tensor: Tensor) -> str | None:
    if tensor.dtype not in (torch.float32, torch.bfloat16, torch.float16):
        return f"it has no {tensor.dtype} kernel"
    if _is_exporting() or torch.jit.is_tracing():  # type: ignore[attr-defined]
        return "an exported graph must hold standard operators"
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return "it supports neither torch.func transforms nor forward-mode differentiation"
    device = tensor.device
    if device.type == "cuda":
        return UNAVAILABLE["cuda"] or _launch_failure(device.index)
    return UNAVAILABLE.get(device.type, f"it has no {device.type} kernel")
