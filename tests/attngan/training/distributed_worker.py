"""Run alone or under torchrun: saves the gradients of one step on a joined batch of eight."""

import sys
from dataclasses import replace
from pathlib import Path

import torch

from attngan.data.batches import TrainingData
from attngan.data.prepared import PreparedSplit
from attngan.models.augmentation import Augmentation
from attngan.models.backbones import load_backbone
from attngan.training.context import Context
from attngan.training.damsm import DamsmTask
from attngan.training.gan import GanTask
from attngan.training.presets import TINY, Phase, Term
from attngan.training.run import train_attngan
from attngan.training.starting_point import new_model, new_projections
from dgm_core.training import Position, distributed

JOINED = 8


def gradients(dataset, device):
    size, split = JOINED // distributed.world_size(), PreparedSplit(dataset, "train")
    torch.manual_seed(0)
    model, backbone = new_model(split, TINY), load_backbone("random", device)
    model.image_projections = new_projections(backbone, model)
    noises = torch.randn(JOINED, 32)[distributed.own_rows(size)]

    class SuppliedNoise(Context):
        def noise(self, rows):
            return noises

    data = TrainingData(split, model.vocabulary, 32, 0.2, seed=0)
    context = SuppliedNoise(model, backbone, data, device, Path())
    damsm = DamsmTask(context, replace(TINY.damsm, batch_size=size, learning_rate=1e-9))
    damsm.step(Position())
    rates = {"generator_learning_rate": 1e-9, "discriminator_learning_rate": 1e-9}
    settings = replace(
        TINY.gan,
        phases=(Phase(0.0, 64, size, 64),),
        losses=TINY.gan.losses | {"backdrop": Term(0)},
        **rates,
    )
    gan = GanTask(context, settings, continued=False)
    gan.generator.eval()
    gan.step(Position())
    learners = damsm.learner, gan.generator_learner, gan.discriminator_learner
    return [
        torch.cat([p.grad.flatten() for p in learner.parameters if p.grad is not None])
        for learner in learners
    ]


def final_weights(dataset, folder, budgets):
    """This process's own generator, after training for each budget in turn."""
    phases, tasks, step = (Phase(0.0, 64, 4, 64),), [], GanTask.step
    losses = {name: Term(term.weight) for name, term in TINY.gan.losses.items()}
    gan = replace(TINY.gan, phases=phases, losses=losses, optimizer="soap")
    preset = replace(TINY, damsm=replace(TINY.damsm, steps=2), gan=gan)
    GanTask.step = lambda task, position: tasks.append(task) or step(task, position)
    for steps in budgets:
        train_attngan(dataset, folder, preset, steps=steps, seed=0, device="cpu")
    return torch.cat([weight.detach().flatten() for weight in tasks[-1].generator.parameters()])


def main(dataset, with_keypoints, out):
    with distributed.joined("cpu") as device:
        found = {}
        if distributed.world_size() > 1:
            found["unbroken"] = final_weights(with_keypoints, out / "unbroken", [3])
            found["resumed"] = final_weights(with_keypoints, out / "resumed", [2, 3])
        Augmentation.of_images = lambda augmentation, images: images
        found["gradients"] = gradients(dataset, device)
        torch.save(found, out / f"{distributed.rank()}-of-{distributed.world_size()}.pt")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
