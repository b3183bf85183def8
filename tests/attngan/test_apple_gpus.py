"""MPS has no float64, no pdist, and no adaptive pooling between sizes that do not divide."""

from dataclasses import replace

import pytest
import torch
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from attngan import TextToImage
from attngan.models.heads import GRID, _GridPool
from attngan.training.gan import GanTask
from attngan.training.presets import Phase, Term
from attngan.training.run import train_attngan
from dgm_core.ops import mmd2

LACKING = {"_pdist_forward", "_adaptive_avg_pool2d", torch.float64}


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        self.seen.add(operator.overloadpacket.__name__)
        self.seen.update(x.dtype for x in tree_leaves(result) if isinstance(x, torch.Tensor))
        return result


def test_training_and_drawing(parts_dataset, brief, tmp_path, monkeypatch):
    recorder, step = Recorder(), GanTask.step

    def recorded(task, position):
        with recorder:
            return step(task, position)

    monkeypatch.setattr(GanTask, "step", recorded)
    losses = {name: Term(1.0) for name in brief.gan.losses}
    preset = replace(
        brief, gan=replace(brief.gan, phases=(Phase(0.0, 256, 4, 224),), losses=losses)
    )
    model = train_attngan(parts_dataset, tmp_path, preset, steps=1, device="cpu", backend="torch")
    pipeline = TextToImage.load(model, backend="torch")
    captions, latents = [pipeline.read("a red bird")], pipeline.latents([0])
    with recorder:
        pose = pipeline.model.choose_pose(pipeline.tokens(captions)[0], latents)
        pipeline.draw(pipeline.encode(captions), latents, pose)
    assert {"convolution_backward", torch.float32} <= recorder.seen
    assert not recorder.seen & LACKING


def test_the_median_bandwidth_on_other_devices(monkeypatch):
    x, y = torch.randn(2, 30, 5, generator=torch.Generator().manual_seed(0))
    expected = mmd2(x, y, backend="torch")
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    with Recorder() as recorder:
        found = mmd2(x, y, backend="torch")
    assert found.item() == pytest.approx(expected.item(), abs=1e-6) and not recorder.seen & LACKING


@pytest.mark.parametrize("size", [2, 4, 7, 9])
def test_the_grid_is_adaptive_pooling(size):
    features = torch.arange(6.0 * size * size).view(2, 3, size, size).sin()
    torch.testing.assert_close(_GridPool()(features), F.adaptive_avg_pool2d(features, GRID))
