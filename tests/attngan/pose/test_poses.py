"""Choosing, recording and giving poses, with the bundled model."""

import json

import pytest
import torch
from PIL import Image

from attngan import TextToImage
from attngan.data.prepare import prepare
from attngan.image_folder import ImageFolder
from attngan.pose.close_ups import CloseUps
from attngan.pose.heatmaps import Heatmaps, blobs
from attngan.pose.pose import Pose, hull_distance, mirror_keypoints
from attngan.pose.skeleton import Skeleton
from attngan.training.pose_library import pose_prior, typicality
from attngan.training.run import train_attngan
from dgm_core.errors import InputError
from tests.support import pixel_difference


def poses(pipeline, caption, count=40):
    """The rows of the library that `count` seeds pick."""
    library, tokens = pipeline.model.pose_library, pipeline.tokens([pipeline.read(caption)] * count)
    noise = pipeline.noise(range(count))
    noise[:, 1] = 1  # unmirrored
    chosen = library(tokens[0], noise)
    return torch.cdist(chosen.keypoints.flatten(1), library.keypoints.flatten(1)).argmin(1)


def test_a_colour_word_changes_neither_pose_nor_background(pipeline):
    captions = "a red bird with a white belly", "an emerald bird with a dark blue belly"
    first, second = (pipeline.generate(caption, 3, seed=1).samples for caption in captions)
    assert [sample.pose for sample in first] == [sample.pose for sample in second]
    assert first[0].pose != first[1].pose


def test_names_and_scenes_narrow_the_choice(pipeline):
    library, words = pipeline.model.pose_library, pipeline.model.vocabulary.words
    for caption, name in {
        "a cardinal": ["cardinal"],
        "a barn swallow": ["swallow", "barn"],
    }.items():
        rows = poses(pipeline, caption)
        assert {tuple(words[k] for k in row if k) for row in library.names[rows]} == {tuple(name)}
        assert len(rows.unique()) > 10
    assert {words[k] for k in library.names[poses(pipeline, "a gull"), 0]} == {"gull"}
    for scene, caption in enumerate(["a bird in flight", "a bird swimming", "a bird on a branch"]):
        assert library.scenes[poses(pipeline, caption), scene].all()


def test_the_rarest_poses_come_only_when_a_name_or_a_scene_needs_them(pipeline):
    library = pipeline.model.pose_library
    prior = pose_prior(library.keypoints, library.skeleton, 0.5)
    torch.testing.assert_close(library.prior, prior, atol=0.02, rtol=0)  # stored as float16
    rare = typicality(library.keypoints, library.skeleton) < 0.05
    for caption in ("a bird with a long neck", "a large bird with long wings and a hooked bill"):
        assert not rare[poses(pipeline, caption, 400)].any()
    assert rare[poses(pipeline, "a frigatebird flying")].any()


def test_a_small_library_offers_all_of_a_subjects_poses_and_no_others(tmp_path, brief):
    marks = {
        "categories": [{"id": 1, "keypoints": ["nose", "tail"]}],
        "images": [],
        "annotations": [],
    }
    (source := tmp_path / "photos").mkdir()
    for k, subject in enumerate(["heron"] * 6 + ["duck"] * 24):
        Image.new("RGB", (100, 100)).save(source / f"{k:02}.png")
        (source / f"{k:02}.txt").write_text(f"a {subject}")
        marks["images"].append({"id": k, "file_name": f"{k:02}.png"})
        points = [10 + k, 20, 2, 90 - k, 80, 2]
        marks["annotations"].append({"image_id": k, "category_id": 1, "keypoints": points})
    (source / "keypoints.json").write_text(json.dumps(marks))
    prepare(source, tmp_path / "data")
    model = train_attngan(tmp_path / "data", tmp_path / "run", brief, steps=1, device="cpu")
    pipeline = TextToImage.load(model)
    for caption, rows in {"a heron": range(6), "a duck": range(6, 30)}.items():
        assert poses(pipeline, caption, 400).unique().tolist() == list(rows)


def test_a_png_a_json_file_and_a_record_all_give_the_pose_again(pipeline, tmp_path):
    (sample,) = pipeline.generate("a blue bird", seed=3).samples
    (png,) = ImageFolder(tmp_path, pipeline.name).add(sample)
    (tmp_path / "pose.JSON").write_text(Image.open(png).text["pose"], encoding="utf-16")
    for pose in (png, str(png), Image.open(png), tmp_path / "pose.JSON", sample.pose):
        assert pipeline.generate("a gull", seed=9, pose=pose).samples[0].pose == sample.pose
    again = pipeline.generate("a blue bird", seed=3, pose=png).images[0]
    assert pixel_difference(again, sample.image).max() <= 1


def test_the_bird_goes_where_its_keypoints_say(pipeline):
    points = pipeline.generate("a red bird", seed=0).samples[0].pose["keypoints"]
    background = [[[value] * 4] * 4 for value in (-0.3, 0.2, 0.7, -1, -1)]
    for shift in (0.0, 0.4):
        moved = {name: [0.6 * x + shift, 0.6 * y + 0.2] for name, (x, y) in points.items()}
        pose = {"keypoints": moved, "background": background}
        image = pipeline.generate("a red bird", seed=0, pose=pose).images[0]
        red, _, blue = (torch.tensor(list(band.tobytes())).view(256, 256) for band in image.split())
        across = (red > blue + 60).nonzero()[:, 1].float().mean() / 256
        assert across == pytest.approx(0.3 + shift, abs=0.1)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{", "not valid JSON"),
        ("[]", "has no keypoints"),
        ({"keypoints": {"nose": [0.5, 0.5]}}, "'nose'; the model's are back, beak"),
        ({"keypoints": {"beak": [120, 80]}}, "shares of the image's side"),
        ({"keypoints": {"beak": ["a", 0]}}, r"must be \[x, y\]"),
        ('{"keypoints": {"beak": [NaN, 0]}}', r"must be \[x, y\]"),
        ({"keypoints": {"beak": [0.5, 0.5]}, "background": [1]}, "5×4×4"),
    ],
)
def test_bad_poses_are_refused(pipeline, tmp_path, content, cause):
    (tmp_path / "p.json").write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(InputError, match=cause):
        pipeline.generate("a bird", pose=tmp_path / "p.json")


def test_a_model_without_keypoints_refuses_a_pose(toy_dataset, brief, tmp_path):
    from attngan.data.prepared import PreparedSplit
    from attngan.training.starting_point import new_model

    model = new_model(PreparedSplit(toy_dataset, "train"), brief)
    with pytest.raises(InputError, match="takes no pose"):
        TextToImage(model, "plain", torch.device("cpu")).generate("a bird", pose={})


def test_maps_mirror_with_the_pose_and_skip_hidden_keypoints():
    skeleton = Skeleton(
        ("nose", "left ear", "right ear"), (("nose", "left ear"), ("nose", "right ear"))
    )
    keypoints = torch.tensor([[[0.2, 0.3, 1], [0.6, 0.7, 1], [0.9, 0.1, 0]]])
    heatmaps = Heatmaps(skeleton)
    maps = heatmaps(keypoints, 32)
    torch.testing.assert_close(heatmaps(mirror_keypoints(keypoints, skeleton), 32), maps.flip(3))
    assert maps[0, :, 3, 28].max() < 1e-3 and maps[0, 4, 15, 12] > 0.9  # the bone's middle
    assert (hull_distance(keypoints * 0, 8) > 0.9).all()
    twice = Pose(keypoints, torch.rand(1, 5, 4, 4)).mirrored(torch.tensor([True]), skeleton)
    torch.testing.assert_close(twice.mirrored(torch.tensor([True]), skeleton).keypoints, keypoints)


def test_a_close_up_holds_a_keypoint_that_is_shown_where_it_says():
    shown, hidden, outside = [[0.3, 0.6, 1], [0.9, 0.1, 1]], [0.6, 0.9, 0], [1.2, 0.5, 1]
    keypoints = torch.tensor([[*shown, hidden, outside]]).expand(20, -1, -1)
    torch.manual_seed(0)
    crops = CloseUps.random(keypoints)
    assert len(crops.centres.unique(dim=0)) == 2
    found = crops.of_images(blobs(keypoints, 128, 0.02), 32)
    peaks = found[:, :2].flatten(1).argmax(1)
    places = torch.stack([peaks % 32, peaks // 32 % 32], 1) / 32
    said = crops.of_keypoints(keypoints)[range(20), peaks // 32**2, :2]
    assert found.amax((1, 2, 3)).min() > 0.8 and (places - said).abs().max() < 0.04
