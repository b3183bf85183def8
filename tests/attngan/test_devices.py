"""The whole path on each device. `make gpu-check` runs these."""

import json
import math
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from attngan import TextToImage
from attngan.bench import bench
from attngan.evaluation.scores import evaluate
from attngan.training.presets import Phase
from attngan.training.run import train_attngan
from tests.support import DEVICES, needs_kernels, pixel_difference

pytestmark = pytest.mark.parametrize("device", DEVICES)


def test_a_seed_gives_the_same_image_on_each_device(pipeline, device):
    there = TextToImage.load(device=device, precision="fp32").generate("a red bird", 2, seed=3)
    here = pipeline.generate("a red bird", seed=4)
    assert pixel_difference(there.images[1], here.images[0]).max() <= 1


def test_repeated_and_long_calls_give_the_first_images(device):
    """On a GPU, small batches come to be replayed, and long calls overlap their batches."""
    pipeline = TextToImage.load(device=device, precision="fp32")
    pipeline.cuda_graph = True
    many = pipeline.generate("a red bird", 200 if device == "cuda" else 6, 0).samples
    for seed in range(6):
        (again,) = pipeline.generate("a red bird", seed=seed).samples
        assert pixel_difference(again.image, many[seed].image).max() <= 1
        assert again.pose == many[seed].pose
    last, other = (pipeline.generate(text, seed=len(many) - 1) for text in ("a red bird", "a gull"))
    assert pixel_difference(last.images[0], many[-1].image).max() <= 1
    assert pixel_difference(other.images[0], many[-1].image).mean() > 5
    assert len(pipeline._replays.graphs) == (device == "cuda")


def test_train_then_evaluate(toy_dataset, brief, tmp_path, device):
    preset = replace(
        brief,
        damsm=replace(brief.damsm, steps=150),
        gan=replace(brief.gan, phases=(Phase(0.0, 64, 2, 64),)),
    )
    model = train_attngan(toy_dataset, tmp_path, preset, steps=150, seed=0, device=device)
    scores = evaluate(TextToImage.load(model, device), toy_dataset, 20, ["r_precision"])
    assert scores.real["r_precision"] >= 0.4 and scores.samples == 20  # chance is 0.1
    records = map(json.loads, (tmp_path / "losses.jsonl").read_text().splitlines())
    kids = [record["training_kid"] for record in records if "training_kid" in record]
    assert len(kids) == 1 and math.isfinite(kids[0])


@needs_kernels
def test_bench_runs_each_side_on_its_own_backend(brief, device, monkeypatch):
    def time_by_operators(runs, rounds, warm_up):
        counts = {}
        for name, run in runs.items():
            with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as seen:
                run()
            counts[name] = sum(event.name == "dgm_core::word_attention" for event in seen.events())
        return {name: SimpleNamespace(median_ms=1 + count) for name, count in counts.items()}

    monkeypatch.setattr("attngan.bench.time_in_turns", time_by_operators)
    rows = list(bench(brief, torch.device(device), 2, generation=True, training=True))
    assert [row.work for row in rows] == ["generation", "generation", "training step"]
    assert all(row.plain_ms == 1 and row.fused_ms > 3 for row in rows)
