"""Named training recipes."""

from dataclasses import dataclass, field, replace
from typing import Literal

from attngan.data.classes import VALIDATION_SHARE
from attngan.models.architecture import STAGE_SIZES, Architecture
from dgm_core.errors import InputError
from dgm_core.settings import BatchSize, Count, Decay, Positive, Share, Size, Steps, Weight


@dataclass(frozen=True)
class DamsmSettings:
    """How DAMSM, the text encoder with the image projections, is trained."""

    steps: Steps = 110_000
    budget_share: Decay = 0.08
    """The most of a run's minutes that DAMSM may take."""
    batch_size: BatchSize = 48
    learning_rate: Positive = 2e-3
    dropout: Decay = 0.5
    image_size: Literal[64, 128, 256] = 256
    cache_features: bool = False
    """Pass each photo's central crop through the backbone once, not a random crop every time."""


@dataclass(frozen=True)
class Phase:
    """A stretch of GAN training at one output size."""

    start: Share
    """As a share of the budget."""
    size: Literal[64, 128, 256]
    batch_size: BatchSize
    view_size: Literal[64, 128, 160, 192, 224, 256] = 256
    """The size at which the backbone sees images: smaller ones are enlarged, larger cropped."""


@dataclass(frozen=True)
class Term:
    """The schedule of one term of the generator's loss. `attngan.training.losses` has the terms."""

    weight: Weight
    """0 leaves the term out."""
    start: Count = 0
    """The step before which a new generator is spared it."""
    last_phase_only: bool = False


PAPER_LOSSES = {"adversarial": Term(1.0), "damsm": Term(5.0), "kl": Term(1.0)}


@dataclass(frozen=True)
class GanSettings:
    """How the generator and the discriminator are trained."""

    steps: Steps = 265_000
    phases: tuple[Phase, ...] = (Phase(0.0, 256, 20),)
    discriminator: str = "paper"
    """Either the paper's, one for each stage's pixels; or "features", a Projected GAN's heads on
    the backbone; or the name that a plugin registers."""
    discriminator_width: Size = 64
    optimizer: Literal["adam", "soap"] = "adam"
    """Of both sides."""
    generator_learning_rate: Positive = 2e-4
    discriminator_learning_rate: Positive = 2e-4
    betas: tuple[Decay, Decay] = (0.5, 0.999)
    losses: dict[str, Term] = field(default_factory=PAPER_LOSSES.copy)
    recoloured_share: Decay = 0.3
    """With keypoints: of each batch, the rows whose captions get new colours."""
    class_name_share: Share = 0.22
    """With keypoints: of the other rows, those for which the generator reads the class's name."""
    decay_from: Share = 1.0
    """From this share of the budget, both learning rates fall linearly to a fifth."""
    average_half_life: Positive = 700
    """Of the generator's EMA, in steps."""
    warm_up_steps: Count = 100
    """With a generator that is already trained, new discriminators train alone for this long,
    or for a tenth of the budget if that is less."""
    frozen_norms: bool = False
    """A generator that is already trained keeps its batch norms' statistics, and normalises by
    them. Those of a small batch are noisy."""
    validation_images: BatchSize = 128
    """How many images, and photos, the score at each checkpoint compares."""

    def __post_init__(self) -> None:
        starts = [phase.start for phase in self.phases]
        if starts[:1] != [0] or starts != sorted(starts):
            raise InputError("gan.phases must start at 0 and be in order")
        if not self.losses.get("adversarial", Term(0)).weight:
            raise InputError("gan.losses.adversarial.weight must be above 0")
        sizes = {phase.size for phase in self.phases}
        if self.discriminator == "paper" and sizes != {STAGE_SIZES[-1]}:
            raise InputError("the paper's discriminators need every phase at size 256")


@dataclass(frozen=True)
class PoseSettings:
    """For a dataset with keypoints. The paper's discriminators make no use of them."""

    enabled: bool = True
    extra_blocks: tuple[Count, Count, Count, Count, Count, Count] = (0, 0, 0, 0, 0, 0)
    """Residual blocks that the generator gains along with its pose input, at 4, 8, ... 128 px."""
    dino_size: Literal[0, 96, 128, 144, 160, 192, 224] = 0
    """The size at which the discriminator also looks through DINO. 0 leaves it out.

    It does so in fine-tuning too, with or without keypoints.
    """
    close_ups: bool = False
    """Whether it also looks through DINO at a small crop around one keypoint."""
    typicality_weight: Weight = 0.5
    """In choosing a pose: of how common it is, against how well its captions match."""


@dataclass(frozen=True)
class Preset:
    """A whole recipe. `--set` names these fields, and those inside them."""

    architecture: Architecture = field(default_factory=Architecture)
    damsm: DamsmSettings = field(default_factory=DamsmSettings)
    gan: GanSettings = field(default_factory=GanSettings)
    pose: PoseSettings = field(default_factory=PoseSettings)
    min_word_count: Count = 1
    correct_typos: bool = False
    """Keep the captions' typos out of the vocabulary, so that they are read as what was meant."""
    fragment_share: Share = 0.0
    """How often a caption is cut to a few words, so that short captions work too."""
    validation_share: Decay = 0.0
    """Of the training classes, held out to score the run. Small datasets keep them all."""


MOMENT_START = 2000

PAPER = Preset()

PAPER_COCO = Preset(
    Architecture(
        max_words=12, widths=(768, 384, 192, 96, 48, 48, 48), residual_blocks=(0, 0, 0, 0, 3, 3)
    ),
    gan=GanSettings(
        steps=710_000,
        phases=(Phase(0.0, 256, 14),),
        discriminator_width=96,
        losses=PAPER_LOSSES | {"damsm": Term(50.0)},
    ),
)

CPU = Preset(
    Architecture(
        embedding_size=128,
        code_size=128,
        max_words=32,
        widths=(256, 192, 128, 48, 32, 24, 16),
        residual_blocks=(0, 1, 1, 1, 0, 0),
        attention_from=32,
        noise_until=32,
        additive_stages=True,
        backbone="resnet18",
    ),
    DamsmSettings(steps=2500, dropout=0.2, image_size=128, cache_features=True),
    GanSettings(
        steps=12_000,
        phases=(Phase(0.0, 64, 12, 128), Phase(0.15, 128, 12, 128), Phase(0.55, 256, 8, 224)),
        discriminator="features",
        generator_learning_rate=4e-4,
        discriminator_learning_rate=1e-3,
        betas=(0.0, 0.99),
        losses={
            "adversarial": Term(1.0),
            "damsm": Term(0.2),
            "kl": Term(1.0),
            "stage": Term(10.0),
            "edge": Term(40.0, last_phase_only=True),
            "backdrop": Term(3.0),
            "moment": Term(4.0, start=MOMENT_START, last_phase_only=True),
            "dino_moment": Term(8.0, start=MOMENT_START, last_phase_only=True),
            "background": Term(8.0),
            "paired": Term(10.0),
            "paired_dino": Term(24.0),
            "keypoint": Term(1.0, start=200),
            "part_colour": Term(25.0),
            "attention": Term(3.0),
            "class": Term(4.0, start=1000),
            "reading": Term(30.0),
        },
        decay_from=0.7,
        average_half_life=300,
    ),
    PoseSettings(extra_blocks=(0, 0, 0, 0, 1, 0), dino_size=128),
    min_word_count=4,
    correct_typos=True,
    fragment_share=0.2,
    validation_share=VALIDATION_SHARE,
)

FAST = replace(
    CPU,
    architecture=replace(
        CPU.architecture, widths=(128, 128, 128, 96, 64, 48, 24), residual_blocks=(0, 1, 2, 2, 1, 0)
    ),
    gan=replace(
        CPU.gan,
        steps=30_000,
        phases=(Phase(0.0, 128, 32, 128), Phase(0.25, 256, 32, 224)),
        average_half_life=500,
        validation_images=512,
    ),
    pose=PoseSettings(dino_size=224),
)

FINE_TUNE = replace(
    CPU,
    gan=replace(
        CPU.gan,
        steps=500,
        generator_learning_rate=1.5e-3,
        losses=CPU.gan.losses
        | {
            "damsm": Term(0.1),
            "dino_moment": replace(CPU.gan.losses["dino_moment"], weight=16.0),
            "keypoint": Term(0.0),
            "reading": Term(0.0),
        },
        recoloured_share=0.125,
        decay_from=0.6,
        warm_up_steps=20,
    ),
)

REFINE_WEIGHTS = {
    "damsm": 0.05,
    "moment": 16.0,
    "dino_moment": 28.0,
    "background": 5.0,
    "paired": 4.0,
    "paired_dino": 10.0,
    "keypoint": 0.3,
    "part_colour": 12.0,
    "class": 1.5,
    "paired_close_up": 12.0,
    "close_up_moment": 20.0,
}

REFINE = replace(
    CPU,
    gan=replace(
        CPU.gan,
        steps=3000,
        generator_learning_rate=1.5e-4,
        losses=CPU.gan.losses | {name: Term(weight) for name, weight in REFINE_WEIGHTS.items()},
        class_name_share=0.3,
        warm_up_steps=180,
        frozen_norms=True,
    ),
    pose=replace(CPU.pose, close_ups=True),
)

TINY = Preset(
    replace(
        CPU.architecture,
        embedding_size=32,
        code_size=32,
        noise_size=16,
        condition_size=16,
        widths=(32, 32, 16, 16, 8, 8, 8),
        residual_blocks=(0, 0, 0, 0, 0, 0),
        backbone="random",
    ),
    replace(CPU.damsm, steps=150, budget_share=0.2, batch_size=16, image_size=64, dropout=0.0),
    replace(
        CPU.gan,
        steps=400,
        phases=(Phase(0.0, 64, 8, 64), Phase(0.9, 128, 8, 64), Phase(0.95, 256, 4, 64)),
        discriminator_width=16,
        generator_learning_rate=2e-3,
        discriminator_learning_rate=2e-3,
        losses=CPU.gan.losses
        | {"damsm": Term(0.5), "moment": Term(0.0, last_phase_only=True), "class": Term(1.0, 200)},
        warm_up_steps=10,
        validation_images=8,
    ),
)

PRESETS = {
    "fast": FAST,
    "cpu": CPU,
    "fine-tune": FINE_TUNE,
    "refine": REFINE,
    "paper": PAPER,
    "paper-coco": PAPER_COCO,
    "tiny": TINY,
}
