"""A recorded GAN step, replayed on later batches, gives the losses of eager steps."""

import os
from dataclasses import replace
from functools import partial

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from attngan import TextToImage
from attngan.text.encoding import tokens_of
from attngan.training.gan import GanTask
from attngan.training.losses import moments
from attngan.training.presets import Phase, Term
from attngan.training.run import train_attngan
from dgm_core import capture
from dgm_core.errors import InputError
from dgm_core.training import Snapshot, SoapLearner
from dgm_core.training.prefetch import Prefetcher
from tests.support import DEVICES, pixel_difference


class Tape(TorchDispatchMode):
    """The CPU's stand-in for a CUDA graph: one unbroken list of operators, with backward and the
    optimisers. It keeps their shapes and host values, and a replay runs none of the step's Python.
    """

    def __init__(self, work):
        super().__init__()
        self.calls, self.replays = [], 0
        with self:
            self.losses = work()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
        gathers = operator is torch.ops.aten.index.Tensor and all(
            index is None or index.dtype == torch.int64 for index in args[1]
        )
        assert gathers or tags.isdisjoint(operator.tags), f"{operator} would wait for a GPU"
        assert operator is not torch.ops.aten.lift_fresh.default, "a tensor came from the host"
        result = operator(*args, **kwargs or {})
        if operator.namespace != "profiler":
            self.calls.append((operator, (args, kwargs or {}), result, torch.is_grad_enabled()))
        return result

    def __call__(self):
        self.replays, made = self.replays + 1, {}

        def now(tensors):
            return tree_map_only(torch.Tensor, lambda old: made.get(id(old), old).detach(), tensors)

        for operator, given, result, with_grad in self.calls if self.replays > 1 else ():
            args, kwargs = now(given)  # unlike a capture, recording ran the first step itself
            with torch.set_grad_enabled(with_grad):
                new = operator(*args, **kwargs)
            made.update(zip(map(id, tree_leaves(result)), tree_leaves(new), strict=True))
        return now(self.losses)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("dataset", "preset"), [("parts_dataset", "refining"), ("toy_dataset", "brief")]
)
def test_replayed_steps_give_the_eager_losses(
    dataset, preset, device, tmp_path, monkeypatch, request
):
    brief = request.getfixturevalue(preset)
    recordings, record = [], Tape if device == "cpu" else capture.record
    monkeypatch.setattr(capture, "record", lambda work: recordings.append(1) or record(work))
    monkeypatch.setattr(capture, "WARM_UP_STEPS", 1)
    monkeypatch.setattr(moments, "LEAST_IMAGES", 4)
    monkeypatch.setattr(moments, "STEPS_BETWEEN_MAPS", 3)
    monkeypatch.setattr(GanTask, "publish", lambda task: Snapshot())
    if device == "cpu":
        monkeypatch.setattr("attngan.training.run._can_capture", lambda device: True)
        monkeypatch.setattr(capture, "on_side_stream", lambda work: work())
    gan = replace(
        brief.gan,
        phases=(Phase(0.0, 64, 4, 64), Phase(0.25, 128, 6, 64)),
        losses={name: Term(1.0) for name in brief.gan.losses},
        generator_learning_rate=1e-4,
        discriminator_learning_rate=1e-4,
        decay_from=0.0,
    )
    step, runs = GanTask.step, []
    monkeypatch.setattr(GanTask, "step", lambda *own: runs[-1].append(step(*own)) or runs[-1][-1])
    for graph in (False, True):
        runs.append([])
        folders = request.getfixturevalue(dataset), tmp_path / str(graph)
        options = {"steps": 8, "seed": 0, "device": device, "cuda_graph": graph}
        options["workers"] = 2 * graph
        train_attngan(*folders, replace(brief, gan=gan), **options)
    assert len(recordings) == 2 and len(runs[1]) == 8
    tolerance = 1e-3 if device == "cpu" else 5e-2  # a GPU trains in bf16
    torch.testing.assert_close(runs[1], runs[0], rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("device", DEVICES)
def test_a_replayed_soap_step_follows_its_new_bases(device, monkeypatch):
    if device == "cpu":
        monkeypatch.setattr(capture, "record", Tape)
        monkeypatch.setattr(capture, "on_side_stream", lambda work: work())

    def trained(wrap):
        torch.manual_seed(0)
        layer = torch.nn.Conv2d(4, 5, 3).to(device)
        learner = SoapLearner(layer.parameters(), 1e-2)
        step = wrap(lambda given, plan: learner.descend(layer(given[0]).square().mean(), given[1]))
        for images in torch.randn(20, 8, 4, 6, 6).to(device):
            step((images, torch.ones((), device=device)), "plan")
            learner.after_step()
        return layer.state_dict()

    tolerance = 0 if device == "cpu" else 1e-3
    eager = trained(lambda update: update)
    torch.testing.assert_close(trained(capture.CapturedStep), eager, rtol=0, atol=tolerance)


def test_a_graph_without_a_gpu_is_refused_before_anything_is_written(toy_dataset, brief, tmp_path):
    with pytest.raises(InputError, match="needs one process on an NVIDIA GPU"):
        train_attngan(toy_dataset, tmp_path / "run", brief, device="cpu", cuda_graph=True)
    assert not (tmp_path / "run").exists()


def test_generation_replays_give_each_call_its_own_result(monkeypatch):
    monkeypatch.setattr(capture, "record", Tape)
    monkeypatch.setattr(capture, "on_side_stream", lambda work: work())
    pipeline, replays = TextToImage.load(), capture.Replays()
    work = partial(pipeline._draw_batch, (256,), False)
    for seed, text in enumerate(["a red bird", "a gull", "a blue jay flying"] * 2):
        tokens = tokens_of([pipeline.read(text)], pipeline.model.vocabulary, 32)
        with torch.no_grad():
            pipeline.draw, pipeline.encode_tokens = (  # a tape cannot follow inference tensors
                partial(method.__wrapped__, pipeline)
                for method in (TextToImage.draw, TextToImage.encode_tokens)
            )
            monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)  # no length check
            drawn = replays("one", work, (tokens, pipeline.noise([seed]), None))
        expected = pipeline.generate(text, seed=seed).images[0]
        assert pixel_difference(drawn.pixels[256][0].numpy(), expected).max() <= 1
    assert replays.graphs["one"].replay.replays == 3


def test_workers_load_whatever_is_asked_for_and_pass_errors_on():
    prefetcher = Prefetcher(lambda step, plan: (1 / (50 - step), plan, os.getpid()), 2, False)
    asked = [*enumerate("aaabba"), (5, "a"), (2, "b"), (40, "b"), (42, "b")]
    state = torch.get_rng_state()
    found = [prefetcher(*key) for key in asked]
    assert [row[:2] for row in found] == [(1 / (50 - step), plan) for step, plan in asked]
    assert torch.equal(state, torch.get_rng_state())
    with pytest.raises(ZeroDivisionError):
        prefetcher(50, "b")
    prefetcher.close()
    for worker in {row[2] for row in found}:
        with pytest.raises(ProcessLookupError):
            os.kill(worker, 0)
