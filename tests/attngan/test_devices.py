"""The whole path on each device. `make gpu-check` runs these."""

import pytest
import torch

from attngan import TextToImage
from attngan.bench import bench
from attngan.evaluation.scores import evaluate
from attngan.training.run import train_attngan
from tests.support import DEVICES, pixel_difference

pytestmark = pytest.mark.parametrize("device", DEVICES)


def test_a_seed_gives_the_same_image_on_each_device(pipeline, device):
    there = TextToImage.load(device=device, precision="fp32").generate("a red bird", 2, seed=3)
    here = pipeline.generate("a red bird", seed=4)
    assert pixel_difference(there.images[1], here.images[0]).max() <= 1


def test_train_then_evaluate(toy_dataset, brief, tmp_path, device):
    model = train_attngan(toy_dataset, tmp_path, brief, steps=3, seed=0, device=device)
    scores = evaluate(TextToImage.load(model, device), toy_dataset, 12, ["r_precision"])
    assert 0 <= scores.generated["r_precision"] <= 1 and scores.samples == 12
    assert "training_kid" in (tmp_path / "losses.jsonl").read_text()


def test_bench_times_both_kinds_of_work(brief, device):
    rows = list(bench(brief, torch.device(device), 2, generation=True, training=True))
    assert [row.work for row in rows] == ["generation", "generation", "training step"]
    assert all(row.ratio == row.plain_ms / row.fused_ms > 0 for row in rows)
