import copy
import json

import pytest
import timm
import torch
import torchvision
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from attngan.models import pretrained
from attngan.models.architecture import Architecture
from attngan.models.attn_generator import AttnGenerator
from attngan.models.backbones import Dino, load_backbone
from attngan.models.discriminators import Discriminator, DiscriminatorSetup, ProjectedDiscriminator
from attngan.models.heads import POSE_GAIN, FeatureHead, PaperHead
from attngan.models.model import BUNDLED_MODEL, load_model
from attngan.pose.skeleton import Skeleton
from dgm_core.errors import InputError
from dgm_core.ops import Int16Linear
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


def test_dino_equals_timms(monkeypatch):
    torch.manual_seed(0)
    source = timm.models.VisionTransformer(48, embed_dim=24, num_heads=2, num_classes=0).eval()
    monkeypatch.setattr(pretrained, "vision_transformer", lambda *_: copy.deepcopy(source))
    dino, images = Dino(48, torch.float32), [torch.rand(2, 3, 48, 48) * 2 - 1]
    normalise = torchvision.transforms.Normalize(pretrained.IMAGENET_MEAN, pretrained.IMAGENET_STD)

    def tokens(x):
        patches, first = dino(x).maps[-2:]
        return torch.cat([first.flatten(2), patches.flatten(2)], 2).mT

    expected = with_gradients(lambda x: source.forward_features(normalise(x / 2 + 0.5)), images)
    assert_close(with_gradients(tokens, images), expected)


def test_dino_sees_a_close_up_as_timms_does_at_that_size(monkeypatch):
    torch.manual_seed(0)
    source = timm.models.VisionTransformer(128, embed_dim=24, num_heads=2, dynamic_img_size=True)
    monkeypatch.setattr(pretrained, "vision_transformer", lambda *_: copy.deepcopy(source.eval()))
    normalise = torchvision.transforms.Normalize(pretrained.IMAGENET_MEAN, pretrained.IMAGENET_STD)
    images = torch.rand(2, 3, Dino.CLOSE_UP_SIZE, Dino.CLOSE_UP_SIZE)
    patches = Dino(128, torch.float32)(2 * images - 1, close_up=True).maps[-2]
    assert_close([patches.flatten(2).mT], [source.forward_features(normalise(images))[:, 1:]])


def test_dino_in_16_bit_integers_is_nearer_to_float32_than_in_bfloat16(monkeypatch):
    torch.manual_seed(0)
    source = timm.models.VisionTransformer(48, embed_dim=96, num_heads=2, num_classes=0).eval()
    monkeypatch.setattr(pretrained, "vision_transformer", lambda *_: copy.deepcopy(source))
    images = [torch.rand(2, 3, 48, 48) * 2 - 1]

    def results(*options):
        dino = Dino(48, *options)
        return with_gradients(lambda x: dino(x).maps[-2], images)

    rounded, half = results(torch.float32, Int16Linear), results(torch.bfloat16)
    for exact, ours, theirs in zip(results(torch.float32), rounded, half, strict=True):
        assert 5 * (ours - exact).norm() < (theirs - exact).norm()


def test_a_feature_head_equals_its_layers_in_turn():
    torch.manual_seed(0)
    head = FeatureHead(16, 1, 8, 6, pose_channels=3).eval()
    for parameter in head.body[0].parameters():
        torch.nn.init.normal_(parameter)
    features, maps = torch.randn(2, 16, 7, 7), torch.rand(2, 3, 7, 7)
    posed = head.body[:2](features) + head.pose_input(POSE_GAIN * maps)
    codes = head.encode(features, maps), head.body[2:](posed).flatten(2).mT
    trained = [*head.body.parameters(), head.pose_input.weight]
    assert_close(*([code, *torch.autograd.grad(code.square().sum(), trained)] for code in codes))


def test_one_pass_over_photos_and_images_equals_two():
    torch.manual_seed(0)
    skeleton = Skeleton(("beak", "tail"), (("beak", "tail"),))
    setup = DiscriminatorSetup(16, 6, load_backbone("random", CPU), skeleton=skeleton)
    ours = ProjectedDiscriminator(setup)
    plain = Discriminator.__new__(Discriminator)
    plain.heads = ours.heads.eval()
    photos, images = torch.randn(2, 3, 3, 64, 64)
    seen = ours.observe(photos, {64: images}, torch.rand(3, 2, 3), 64)
    texts, trained = torch.randn(2, 3, 6), list(ours.heads.parameters())
    losses = (each.loss(*seen, *texts, matched=2) for each in (ours, plain))
    assert_close(*([loss, *torch.autograd.grad(loss, trained)] for loss in losses))


def test_inception_on_the_fused_kernel_matches_torchvisions_with_its_gradient(monkeypatch):
    source = torchvision.models.inception_v3(init_weights=False, aux_logits=False).eval()
    for weight in source.parameters():
        if weight.dim() == 4:
            torch.nn.init.kaiming_normal_(weight)
    monkeypatch.setattr(pretrained, "read_weights", lambda repository: source.state_dict())
    images, results = torch.randn(1, 3, 91, 83, requires_grad=True), []
    for network in (pretrained.inception_v3(), source):
        logits = network(images)
        results.append((logits, *torch.autograd.grad(logits.square().sum(), images)))
    for (ours, theirs), tolerance in zip(zip(*results, strict=True), (1e-4, 2e-2), strict=True):
        assert (ours - theirs).norm() < tolerance * theirs.norm()  # a ReLU near 0 may flip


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
