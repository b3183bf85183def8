import math
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch import nn

from attngan.data.batches import TrainingData
from attngan.data.prepared import PreparedSplit
from attngan.models.backbones import load_backbone
from attngan.models.generator import Drawing
from attngan.models.model import load_model
from attngan.models.poses import SPREAD, Poses
from attngan.training import posing
from attngan.training.context import Context
from attngan.training.presets import TINY, Phase, PoseSettings
from attngan.training.run import train_attngan
from attngan.training.starting_point import new_model
from dgm_core.training import Position

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def few_poses_suffice(monkeypatch):
    monkeypatch.setattr(posing, "MIN_POSES", 2)


def test_noise_picks_every_pose_alike_and_truncation_the_best():
    poses = Poses(torch.arange(10.0)[:, None].expand(10, 3))
    noise = torch.randn(20_000, 3, generator=torch.Generator().manual_seed(0))

    def shares(noise):
        ranks = (poses(noise) - SPREAD * noise)[:, 0] / math.sqrt(1 - SPREAD**2)
        return (ranks.round().long().bincount(minlength=10) / len(noise)).tolist()

    assert shares(noise) == pytest.approx([0.1] * 10, abs=0.01)
    assert sum(shares(noise / 2)[:5]) > 0.8 and shares(0 * noise)[0] == 1


class HalfBroken(nn.Module):
    """Draws real photos, with their quarters swapped where the noise's first value is negative."""

    def __init__(self, data):
        super().__init__()
        self.photos = data.images(list(range(8)), None, CPU)

    def forward(self, text, noise, condition, sizes):
        broken = (noise[:, 0] < 0).view(-1, 1, 1, 1)
        images = torch.where(broken, self.photos.roll((128, 128), (2, 3)), self.photos)
        return Drawing({256: images}, {}, noise, noise)


def test_it_keeps_the_noise_that_draws_whole_subjects(toy_dataset, tmp_path):
    split = PreparedSplit(toy_dataset, "train")
    model = new_model(split, TINY, "auto")
    data = TrainingData(split, model.vocabulary, 32, 0.0, seed=0)
    context = Context(model, load_backbone("random", CPU, "auto"), data, CPU, "auto", tmp_path)
    settings = PoseSettings(candidates=96, kept_share=0.18, variety=0)
    stage = posing.PoseStage(context, settings, seed=0)
    assert not stage.renew(HalfBroken(data), Position(96), deadline=0) and model.poses is None
    assert stage.renew(HalfBroken(data), Position(96), math.inf)
    assert len(model.poses.table) == 17 and (model.poses.table[:, 0] > 0).all()


def test_appearance_explains_only_its_own_part_of_a_score():
    appearance, anatomy = torch.randn(2, 2000, 4, generator=torch.Generator().manual_seed(0))
    explained = posing.explained_by(appearance, 5 + appearance[:, 0] + anatomy[:, 0])
    assert (explained - appearance[:, 0]).std() < 0.2


def test_poses_last_until_a_longer_run_chooses_anew(toy_dataset, tmp_path, brief, monkeypatch):
    gan = replace(brief.gan, phases=(Phase(0.0, 64, 2, 64),))
    preset = replace(brief, gan=gan, poses=PoseSettings(candidates=16, kept_share=0.25))

    def table(name, steps, init: Path | None = None):
        options = {"steps": steps, "init": init, "seed": 0, "device": "cpu"}
        poses = load_model(train_attngan(toy_dataset, tmp_path / name, preset, **options)).poses
        return poses and poses.table

    assert table("run", 4) is None
    first = table("run", 8)
    assert len(first) == 2
    with monkeypatch.context() as patch:
        patch.delattr(posing.PoseStage, "_try")
        assert torch.equal(table("run", 8), first)
        assert torch.equal(table("tuned", 1, tmp_path / "run/model.safetensors"), first)
    assert len(table("run", 16)) == 4
