from dataclasses import asdict

import pytest

from attngan.training.presets import CPU, PRESETS, Phase
from dgm_core.errors import InputError
from dgm_core.settings import override, read_changes


@pytest.mark.parametrize("preset", PRESETS.values(), ids=PRESETS)
def test_every_preset_passes_its_own_checks(preset):
    assert override(preset, {}) == preset


def test_the_command_line_wins_over_the_file(tmp_path):
    text = "[gan]\nsteps = 5\nlosses.damsm.weight = 1\n"
    text += "phases = [{start = 0, size = 64, batch_size = 4}]"
    (tmp_path / "a.toml").write_text(text, encoding="utf-16", newline="\r\n")
    changes = read_changes(tmp_path / "a.toml", ["gan.steps=7", "architecture.backbone=random"])
    preset = override(CPU, changes)
    assert (preset.gan.steps, preset.gan.betas) == (7, CPU.gan.betas)
    assert asdict(preset)["gan"]["losses"]["damsm"]["weight"] == 1
    assert (preset.gan.phases, preset.architecture.backbone) == ((Phase(0, 64, 4),), "random")


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("gan.losses.damsm.wieght=1", "did you mean gan.losses.damsm.weight"),
        ("gan.steps=many", "gan.steps: input should be a valid integer"),
        ("damsm.learning_rate=-1", "greater than 0"),
        ("damsm.learning_rate=nan", "learning_rate"),
        ("architecture.widths=[8, 8]", "7 widths"),
        ("gan.phases=[]", "must start at 0"),
        ("gan.discriminator=paper", "size 256"),
        ("gan", "NAME=VALUE"),
    ],
)
def test_a_bad_setting_is_named(assignment, message):
    with pytest.raises(InputError, match=message):
        override(CPU, read_changes(None, [assignment]))
