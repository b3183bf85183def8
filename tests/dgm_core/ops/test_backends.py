"""Choosing between the fused kernels and torch."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

import dgm_core
from dgm_core.errors import InputError
from dgm_core.ops import kernel_report, kernels, mmd2, using_backend
from dgm_core.transport import TransportMap, UnreliableMapError, fit_transport_map
from tests.support import needs_kernels

pytestmark = needs_kernels
X, Y = torch.arange(12.0).view(6, 2), torch.ones(4, 2)


def runs_fused(work=lambda: mmd2(X, Y)):
    with torch.autograd.profiler.profile() as profile:
        work()
    return any(event.name().startswith("dgm_core::") for event in profile.kineto_results.events())


def test_the_scope_decides_for_auto_alone_and_nests():
    with using_backend("torch"):
        assert not runs_fused() and runs_fused(lambda: mmd2(X, Y, backend="fused"))
        with using_backend("auto"):
            assert not runs_fused()
        with using_backend("fused"):
            assert runs_fused()
        assert not runs_fused()
    assert runs_fused()


def test_the_scope_ends_with_an_error_and_stays_on_its_thread():
    with pytest.raises(InputError, match="float64"), using_backend("fused"):
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(kernels.resolved, "auto").result() == "auto"
        mmd2(X.double(), Y.double())
    assert kernels.resolved("auto") == "auto"
    with pytest.raises(InputError, match="auto, fused or torch"), using_backend("cuda"):
        pass


def test_a_compiled_function_follows_the_scope():
    fused = []

    def record(graph, _):
        fused.append("dgm_core" in graph.code)
        return graph

    compiled = torch.compile(lambda: mmd2(X, Y, 2.0), backend=record, fullgraph=True)
    compiled()
    with using_backend("torch"):
        compiled()
    assert fused == [True, False]


@pytest.mark.parametrize("backend", ["torch", "fused"])
def test_models_and_maps_keep_their_backend(backend, tmp_path):
    def train():
        images = torch.rand(6, 1, 8, 8)
        small = {"width": 4, "batch_size": 2, "levels": 2, "latent_size": 0}  # a U-net on pixels
        made.append(dgm_core.fit("ddpm", images, steps=1, backend=backend, **small))
        field = {"method": "svgd", "field_shape": (4, 4), "steps": 1, "backend": backend}
        with pytest.raises(UnreliableMapError) as failed:  # after one step
            fit_transport_map(lambda x: -x.square().sum(1), 16, **field)
        made.append(replace(failed.value.transport, diagnosis=None))

    made = []
    assert runs_fused(train) == (backend == "fused")
    for sampler, load in zip(made, (dgm_core.load, TransportMap.load), strict=True):
        sampler.save(tmp_path / "file")
        for each in (sampler, load(tmp_path / "file", backend=backend)):
            assert runs_fused(lambda each=each: each.sample(1)) == (backend == "fused")


@pytest.fixture
def trials(monkeypatch):
    """Two pretend GPUs, of which the second is too old for the build. Lists the trial launches."""
    tried = []

    def launch(device):
        tried.append(device.index)
        if device.index == 1:
            raise RuntimeError("no kernel image is available\nand a long trace")

    monkeypatch.setitem(kernels.UNAVAILABLE, "cuda", None)
    monkeypatch.setattr(kernels, "_LAUNCH_FAILURES", {})
    monkeypatch.setattr(kernels, "_launch_trial", launch)
    return tried


def test_auto_tries_each_gpu_once_and_falls_back_where_it_cannot_launch(trials):
    good, old = (
        SimpleNamespace(dtype=torch.float32, device=torch.device("cuda", n)) for n in (0, 1)
    )
    for _ in range(2):
        assert kernels.use_fused("mmd2", "auto", good) and not kernels.use_fused(
            "mmd2", "auto", old
        )
    with pytest.raises(InputError, match=r"cuda:1 \(no kernel image is available\)$"):
        kernels.use_fused("mmd2", "fused", old)
    assert trials == [0, 1]


def test_the_report_gives_the_reason(trials, monkeypatch):
    reason = "the kernels do not launch on cuda:1 (no kernel image is available)"
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert kernel_report()["cuda"] == "fused CUDA"
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert kernel_report()["cuda"] == f"fused CUDA, but in part torch fallback, because {reason}"
    kernels._LAUNCH_FAILURES[0] = "the driver is too old"
    assert kernel_report()["cuda"] == f"torch fallback, because the driver is too old and {reason}"


def test_the_trial_is_a_real_launch_and_stays_out_of_compiled_graphs(monkeypatch):
    assert runs_fused(lambda: kernels._launch_trial(torch.device("cpu")))
    monkeypatch.setattr(kernels, "_LAUNCH_FAILURES", {})
    choose = torch.compile(
        lambda x: x + 1 if kernels._launch_failure(99) else x, backend="eager", fullgraph=True
    )
    assert torch.equal(choose(X), X + 1) and "cuda:99" in kernels._LAUNCH_FAILURES[99]
