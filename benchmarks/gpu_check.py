"""Build, test, sanitise and time the CUDA kernels, offline, with every result in one folder."""

import argparse
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch

from dgm_core.bench.cases import OPERATORS

PYTHON = sys.executable
PYTEST = [PYTHON, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
SMALL_TESTS = "tests/dgm_core/ops/test_streams_and_graphs.py"
GPU_SHAPES = {
    "word_attention": ["20,32,64,18", "20,32,128,18", "64,48,128,18"],
    "gated_norm": ["64,24,256"],
    "damsm_scores": ["48,289,256,18", "256,289,256,18"],
    "mmd2": ["256,16", "4096,64", "16384,128", "1000,784"],
    "gradient_penalty": ["64,64,64"],
    "penalty_kernel": ["256,12288"],
}
REHEARSAL_SHAPES = {"word_attention": ["2,8,16,5"], "mmd2": ["64,4"]}


class Stage(NamedTuple):
    name: str
    command: list[str]
    seconds: float


def run(stage: Stage, out: Path, deadline: float) -> dict[str, object]:
    started, limit = time.monotonic(), min(stage.seconds, deadline - time.monotonic())
    with (out / f"{stage.name}.log").open("w") as log:
        try:
            code = subprocess.run(
                stage.command, stdout=log, stderr=log, timeout=max(0, limit)
            ).returncode
            outcome = f"failed with status {code}" if code else "passed"
        except subprocess.TimeoutExpired:
            outcome = "ran out of time"
        except FileNotFoundError:
            outcome = f"{stage.command[0]} was not found"
    seconds = round(time.monotonic() - started)
    print(f"{stage.name}: {outcome} ({seconds} s)", flush=True)
    return {"stage": stage.name, "outcome": outcome, "seconds": seconds}


def plan(device: str, compiled: bool) -> list[list[Stage]]:
    """Stages in one group run at the same time. Timings run alone."""
    on_gpu = device == "cuda"
    own_tests = [*PYTEST, "-k", device]
    checks = [Stage("operators", [*own_tests, "tests/dgm_core/ops" if on_gpu else SMALL_TESTS], 80)]
    if on_gpu:
        checks += [
            Stage(part, [*own_tests, f"tests/dgm_core/{part}"], 80)
            for part in ("methods", "transport")
        ]
        for tool in ("memcheck", "racecheck"):
            # Torch's allocator would hide an overrun inside one of its large blocks.
            sanitiser = [
                "env",
                "PYTORCH_NO_CUDA_MEMORY_CACHING=1",
                "compute-sanitizer",
                "--tool",
                tool,
                "--error-exitcode",
                "1",
                "--kernel-name",
                "kns=dgm",
            ]
            checks.append(
                Stage(tool, [*sanitiser, *PYTEST, SMALL_TESTS, "-k", "float64 and cuda"], 80)
            )
    checks.append(Stage("attngan", [*own_tests, "tests/attngan/test_devices.py"], 80))
    checks.append(Stage("capture", [*own_tests, "tests/attngan/training/test_capture.py"], 80))
    timings = []
    for operator, shapes in (GPU_SHAPES if on_gpu else REHEARSAL_SHAPES).items():
        command = [PYTHON, "-m", "dgm_core", "bench", operator, "--device", device]
        command += [f"--shape={shape}" for shape in shapes]
        command.append("--compiled" if compiled else "--no-compiled")
        if on_gpu and OPERATORS[operator].has_bf16:  # as training runs them
            timings.append(
                Stage(f"bench-{operator}-bf16", [*command, "--bf16", "--channels-last"], 120)
            )
        timings.append(Stage(f"bench-{operator}", command, 120))
    for preset in ("paper", "fast") if on_gpu else ("tiny",):
        command = [PYTHON, "-m", "attngan", "bench", "--preset", preset, "--device", device]
        timings.append(Stage(f"bench-{preset}", command, 60))
    build = Stage("build", [PYTHON, "setup.py", "build_ext", "--inplace"], 240)
    return [[build], checks, *([stage] for stage in timings)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-check"))
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu rehearses")
    parser.add_argument("--minutes", type=float, default=4.8, help="later stages are cut off")
    parser.add_argument("--compiled", action="store_true", help="time torch.compile too: slow")
    given = parser.parse_args()
    deadline, hardware = time.monotonic() + 60 * given.minutes, "CPU"
    if given.device == "cuda":
        if not torch.cuda.is_available():
            sys.exit("error: there is no GPU; --device cpu rehearses the check")
        hardware = torch.cuda.get_device_name()
        os.environ.setdefault(
            "TORCH_CUDA_ARCH_LIST", "{}.{}".format(*torch.cuda.get_device_capability())
        )
    os.environ |= {"HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1"}
    given.out.mkdir(parents=True, exist_ok=True)
    results: list[dict[str, object]] = []
    with ThreadPoolExecutor(8) as pool:
        for group in plan(given.device, given.compiled):
            results += pool.map(lambda stage: run(stage, given.out, deadline), group)
    summary = {"hardware": hardware, "torch": str(torch.__version__), "stages": results}
    (given.out / "summary.json").write_text(json.dumps(summary, indent=2))
    sys.exit(any(result["outcome"] != "passed" for result in results))


if __name__ == "__main__":
    main()
