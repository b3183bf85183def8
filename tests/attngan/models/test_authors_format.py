import pickle

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from attngan.models.authors_format import import_model
from attngan.models.blocks import fold_blocks
from attngan.models.image_encoder import ImageCodes
from attngan.models.legacy_weights import load_legacy_weights
from attngan.models.model import load_model, save_model
from attngan.models.text_encoder import TextCodes
from attngan.text.encoding import pad_captions
from attngan.training.losses.damsm import sentence_losses, word_losses
from benchmarks.plain_torch import PlainGenerator, PlainTextEncoder, save_as_authors
from dgm_core.errors import InputError
from dgm_core.ops import using_backend

WORDS = ["<end>", "a", "red", "bird"]


def assert_within(found, expected):
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


@pytest.fixture(params=["auto", "torch"])
def backend(request):
    with using_backend(request.param):
        yield


def reloaded(files, folder, folded):
    save_model(import_model(*files), folder / "model.safetensors")
    model = load_model(folder / "model.safetensors")
    if folded:
        fold_blocks(model.generator)
    return model


def plain_networks(width=4, blocks=2):
    torch.manual_seed(0)
    generator = PlainGenerator(width, 32, blocks)
    for module in generator.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            module.running_mean.normal_(0, 0.1)
            module.running_var.uniform_(0.1, 0.3)
    return generator.eval(), PlainTextEncoder(len(WORDS), 32).eval()


@pytest.mark.parametrize("folded", [False, True])
@torch.no_grad()
def test_reproduces_the_authors_code_even_in_one_batch(original_format, tmp_path, backend, folded):
    files = [original_format / name for name in ("netG.pth", "text_encoder.pth", "captions.pickle")]
    model = reloaded(files, tmp_path, folded)
    expected = load_file(original_format / "expected.safetensors")
    lines = (original_format / "captions.txt").read_text().splitlines()
    ids = [[model.vocabulary.ids[w] for w in model.vocabulary.tokenize(line)] for line in lines]
    text = model.text_encoder(*pad_captions(ids))
    noises = (
        torch.stack([expected[f"{k}.{n}"] for k in (0, 1)]) for n in ("noise", "condition_noise")
    )
    drawing = model.generator(text, torch.cat(list(noises), 1), keep_attention=True)
    for k, length in enumerate(text.lengths):
        assert_within(text.words[k, :length].T, expected[f"{k}.words"])
        assert_within(text.sentence[k], expected[f"{k}.sentence"])
        assert_within(drawing.mean[k], expected[f"{k}.mean"])
        assert_within(drawing.log_variance[k], expected[f"{k}.log_variance"])
        assert_within(drawing.attention[128][k, :length], expected[f"{k}.attention_64"])
        assert_within(drawing.images[64][k], expected[f"{k}.image_64"])
        assert_within(drawing.images[256][k], expected[f"{k}.image_256"])


def test_reproduces_the_authors_damsm_losses(original_format):
    stored = load_file(original_format / "expected.safetensors")
    given = {name.removeprefix("damsm."): tensor for name, tensor in stored.items()}
    image = ImageCodes(given["regions"].flatten(2).mT, given["image_codes"])
    text = TextCodes(given["words"].mT, given["sentence_codes"], given["lengths"])
    assert_within(word_losses(image, text, given["classes"]), given["word_loss"])
    assert_within(sentence_losses(image, text, given["classes"]), given["sentence_loss"])


@pytest.mark.parametrize("variant", ["birds", "coco", "single head", "module prefix", "wrapped"])
@torch.no_grad()
def test_matches_an_independent_implementation(tmp_path, variant):
    generator, encoder = plain_networks(*{"coco": (6, 3), "single head": (4, 0)}.get(variant, ()))
    files = save_as_authors(tmp_path, generator, encoder, WORDS)
    state = generator.state_dict()
    if variant == "single head":
        kept = {k: v for k, v in state.items() if not k.startswith(("img_net1", "img_net2"))}
        torch.save({k.replace("img_net3", "img_net"): v for k, v in kept.items()}, files[0])
    if variant == "module prefix":  # also as torch 0.x saved it
        old = {f"module.{k}": v for k, v in state.items() if "num_batches" not in k}
        torch.save(old, files[0], _use_new_zipfile_serialization=False)
    if variant == "wrapped":
        torch.save({"epoch": 3, "optimizer": {"state": {}}, "netG": state}, files[0])
    model, noise = reloaded(files, tmp_path, folded=True), torch.randn(1, 200)
    text = model.text_encoder(*pad_captions([[model.vocabulary.ids[word] for word in WORDS[1:]]]))
    expected = generator(*encoder(torch.tensor([[1, 2, 3]])), noise)
    assert expected.std() > 0.01
    assert_within(model.generator(text, noise).images[256], expected)


def test_the_old_format_keeps_views_and_refuses_code_and_cut_files(tmp_path):
    flat, path = torch.arange(24.0), tmp_path / "old.pth"

    def read(content, cut=None):
        torch.save(content, path, _use_new_zipfile_serialization=False)
        path.write_bytes(path.read_bytes()[:cut])
        with path.open("rb") as stream:
            return load_legacy_weights(stream)

    state = {"a": flat[4:16].view(3, 4).T, "b": nn.Parameter(flat[20:]), "c": torch.tensor(7)}
    torch.testing.assert_close(read(state), state)
    with pytest.raises(pickle.UnpicklingError, match="cut short"):
        read(state, -3)
    with pytest.raises(pickle.UnpicklingError, match=r"refers to .*print"):
        read({"a": print})


def test_files_that_do_not_belong_together_are_refused(tmp_path):
    generator, encoder, vocabulary = save_as_authors(tmp_path, *plain_networks(), [*WORDS, "more"])
    with pytest.raises(InputError, match=r"has 5 words, but .* with 4"):
        import_model(generator, encoder, vocabulary)
    with pytest.raises(InputError, match="does not hold the authors' generator"):
        import_model(encoder, generator, vocabulary)
    generator.write_bytes(pickle.dumps(print, 2))
    with pytest.raises(InputError, match="weights alone"):
        import_model(generator, encoder, vocabulary)
    for text, cause in (("\n<!DOCTYPE html>", "web page"), ("version https://git-lfs.", "Git LFS")):
        generator.write_text(text)
        with pytest.raises(InputError, match=cause):
            import_model(generator, encoder, vocabulary)


@torch.no_grad()
def test_a_two_stage_generator_draws_its_last_stage_enlarged(tmp_path):
    generator, encoder = plain_networks()
    files, noise = save_as_authors(tmp_path, generator, encoder, WORDS), torch.randn(1, 200)
    whole = reloaded(files, tmp_path, folded=True)
    text = whole.text_encoder(*pad_captions([[1, 2, 3]]))
    state = generator.state_dict()
    torch.save(
        {k: v for k, v in state.items() if not k.startswith(("h_net3", "img_net3"))}, files[0]
    )
    images = reloaded(files, tmp_path, folded=True).generator(text, noise).images
    assert_within(images[128], whole.generator(text, noise).images[128])
    assert (nn.functional.avg_pool2d(images[256], 2) - images[128]).abs().mean() < images[
        128
    ].std() / 4
