import json

import pytest
import torch
import torchvision
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from attngan.models import pretrained
from attngan.models.architecture import Architecture
from attngan.models.attn_generator import AttnGenerator
from attngan.models.backbones import load_backbone
from attngan.models.heads import PaperHead
from attngan.models.model import BUNDLED_MODEL, load_model
from dgm_core.errors import InputError
from tests.support import assert_close, with_gradients

CPU = torch.device("cpu")


def test_the_papers_generator_has_its_parameter_count():
    assert sum(weight.numel() for weight in AttnGenerator(Architecture()).parameters()) == 7_084_592


@pytest.mark.parametrize("size", [64, 128, 256])
def test_the_papers_discriminators_give_three_terms(size):
    sentence = torch.randn(2, 6)
    logits = PaperHead(size, 4, 6)(torch.randn(2, 3, size, size), sentence, sentence.flip(0))
    assert [term.shape for term in logits] == [(2, 1)] * 3
    assert not torch.equal(logits.conditional, logits.mismatched)


def test_the_folded_resnet_equals_torchvisions(monkeypatch):
    torch.manual_seed(0)
    source = torchvision.models.resnet18()
    source(torch.randn(2, 3, 64, 64))  # moves the batch-norm statistics
    monkeypatch.setattr(pretrained, "read_weights", lambda repository: source.state_dict())
    backbone = load_backbone("resnet18", CPU)
    normalise = torchvision.transforms.Normalize(pretrained.IMAGENET_MEAN, pretrained.IMAGENET_STD)
    source.eval().fc = torch.nn.Identity()
    images = [torch.rand(2, 3, 64, 64) * 2 - 1]
    expected = with_gradients(lambda x: source(normalise(x / 2 + 0.5)), images)
    assert_close(with_gradients(lambda x: backbone(x).pooled, images), expected, 1e-3)


def test_inception_gives_the_papers_features_and_never_trains(monkeypatch):
    source = torchvision.models.inception_v3(init_weights=False, aux_logits=False)
    monkeypatch.setattr(pretrained, "read_weights", lambda repository: source.state_dict())
    backbone = load_backbone("inception_v3", CPU).train()
    features = backbone(torch.zeros(1, 3, 256, 256))
    assert (features.regions.shape, features.pooled.shape) == ((1, 289, 768), (1, 2048))
    assert not any(module.training for module in backbone.modules())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": 99}, "newer release"),
        ({"vocabulary": ["<end>", "bird"]}, "disagree"),
        (None, "not an attngan model"),
    ],
)
def test_wrong_model_files_are_refused(tmp_path, change, cause):
    with safe_open(BUNDLED_MODEL, "pt") as file:
        description = json.loads(file.metadata()["attngan"])
    metadata = change and {"attngan": json.dumps(description | change)}
    save_file(load_file(BUNDLED_MODEL), tmp_path / "model", metadata)
    with pytest.raises(InputError, match=cause):
        load_model(tmp_path / "model")
