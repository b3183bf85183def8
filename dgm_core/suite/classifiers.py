"""Classifiers as judges of samples."""

import torch
from torch import Tensor
from torch.nn import functional as F

from dgm_core.distances import frechet_distance
from dgm_core.networks.images import Encoder
from dgm_core.randomness import CPU, seeded
from dgm_core.training import Budget, Learner, Position, Run, train
from dgm_core.training.loop import SimpleTask
from dgm_core.training.schedules import warm_then_decay

TREES = 200
STEPS, BATCH_SIZE, WIDTH, SHIFT = 1500, 64, 16, 2
SURE = 0.99


def detection_auc(samples: Tensor, real: Tensor) -> float:
    """How well a random forest tells `samples` [m, d] from `real` [n, d]: 0.5 is not at all.

    It is the area under the ROC curve. Each row is judged only by trees that did not train on it.
    """
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.metrics import roc_auc_score

    rows = torch.cat([samples, real]).clamp(-1e30, 1e30).numpy()  # the trees work in float32
    is_real = [False] * len(samples) + [True] * len(real)
    forest = RandomForestClassifier(TREES, min_samples_leaf=2, oob_score=True, random_state=0)
    return float(roc_auc_score(is_real, forest.fit(rows, is_real).oob_decision_function_[:, 1]))


class ImageClassifier:
    """A small CNN, trained on standardised `images` [n, c, h, w] of `classes` [n]."""

    def __init__(self, images: Tensor, classes: Tensor) -> None:
        with seeded(0):
            self.network = Encoder(tuple(images.shape[1:]), int(classes.max()) + 1, WIDTH)
        learner = Learner(self.network.parameters(), 2e-3)

        def step(position: Position) -> dict[str, Tensor]:
            places = torch.randint(len(images), (BATCH_SIZE,))
            shifts = torch.randint(-SHIFT, SHIFT + 1, (2,)).tolist()
            loss = F.cross_entropy(
                self.network(images[places].roll(shifts, (2, 3))), classes[places]
            )
            return {"classifier": learner.descend(loss, warm_then_decay(position))}

        train(SimpleTask("classifier", CPU, step), Budget(STEPS), Run(None, 0))

    @torch.no_grad()
    def recognised(self, images: Tensor) -> float:
        """The share of `images` to which it gives one class with a probability of SURE."""
        return float((self.network(images).softmax(1).amax(1) >= SURE).double().mean())

    @torch.no_grad()
    def frechet(self, images: Tensor, real: Tensor) -> float:
        """The Fréchet distance of `images` from `real` in the last hidden layer, as in FID."""
        return frechet_distance(self.network.features(images), self.network.features(real))
