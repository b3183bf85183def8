"""SOAP (Vyas et al., 2024): Adam in the eigenbases of each weight's gradient covariances."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from dgm_core.training.distributed import on_first
from dgm_core.training.learner import Learner

LONGEST_ROTATED_AXIS = 512
COVARIANCE_DECAY = 0.98
STEPS_BETWEEN_BASES = 32


class SoapLearner(Learner):
    """A `Learner` that also steps along the directions in which gradients are weak.

    Adam moves a stand-in for each weight, from zero, by the rotated gradient. Rotated back, the
    stand-in is the weight's update. Torch has no SOAP, and the libraries' cannot be captured.
    """

    def _optimised(self) -> list[Tensor]:
        self.rotations = {
            weight: _Rotation(weight) for weight in self.parameters if weight.dim() > 1
        }
        self.steps = 0
        vectors = [weight for weight in self.parameters if weight not in self.rotations]
        return [*vectors, *(rotation.stand_in for rotation in self.rotations.values())]

    @torch.no_grad()
    def _step(self) -> None:
        for weight, rotation in self.rotations.items():
            if weight.grad is not None:
                rotation.take(weight.grad)
        self.optimizer.step()
        for weight, rotation in self.rotations.items():
            if weight.grad is not None:
                weight.add_(rotation.backward(rotation.stand_in).view(weight.shape))
                weight.grad = None

    @torch.no_grad()
    def after_step(self) -> None:
        """Renew the bases: often at first, then every STEPS_BETWEEN_BASES steps."""
        self.steps += 1
        if self.steps % STEPS_BETWEEN_BASES and self.steps.bit_count() > 1:
            return
        rotations = self.rotations.values()
        # Eigenvectors are not unique, and all processes must use the same ones.
        found = on_first(lambda: [rotation.eigenvectors() for rotation in rotations])
        for rotation, bases in zip(rotations, found, strict=True):
            state = self.optimizer.state.get(rotation.stand_in, {})
            rotation.turn_to(bases, state.get("exp_avg"))

    def state_dict(self) -> Mapping[str, Any]:
        rotations = [rotation.state_dict() for rotation in self.rotations.values()]
        return {"adam": super().state_dict(), "rotations": rotations, "steps": self.steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state["adam"])
        for rotation, saved in zip(self.rotations.values(), state["rotations"], strict=True):
            rotation.load_state_dict(saved)
        self.steps = state["steps"]


class _Axis(nn.Module):
    covariance: Tensor
    basis: Tensor

    def __init__(self, size: int, like: Tensor) -> None:
        super().__init__()
        self.register_buffer("covariance", like.new_zeros(size, size))
        self.register_buffer("basis", torch.eye(size).to(like))


class _Rotation(nn.Module):
    """Of one weight, along its outputs, its inputs and, as one axis, a convolution's taps."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.stand_in = weight.new_zeros(*weight.shape[:2], weight[0, 0].numel())
        self.axes = {
            place: _Axis(size, weight)
            for place, size in enumerate(self.stand_in.shape)
            if 1 < size <= LONGEST_ROTATED_AXIS
        }
        self.held = nn.ModuleList(self.axes.values())

    def take(self, gradient: Tensor) -> None:
        """Record `gradient`, and give it to the stand-in."""
        gradient = gradient.reshape(self.stand_in.shape).contiguous()
        for place, axis in self.axes.items():
            rows = gradient.movedim(place, 0).flatten(1)
            axis.covariance.addmm_(rows, rows.T, beta=COVARIANCE_DECAY)
        self.stand_in.zero_().grad = self.forward(gradient)

    def forward(self, values: Tensor) -> Tensor:
        """Into the eigenbases."""
        return _multiplied(values, {place: axis.basis for place, axis in self.axes.items()})

    def backward(self, values: Tensor) -> Tensor:
        """Out of them."""
        return _multiplied(values, {place: axis.basis.T for place, axis in self.axes.items()})

    def eigenvectors(self) -> list[Tensor]:
        """In order of their eigenvalues, so that Adam's second moments stay near their own."""
        # On the CPU, since Apple GPUs lack float64, and in float32 eigh can fail to converge.
        covariances = (axis.covariance.nan_to_num().cpu().double() for axis in self.axes.values())
        return [torch.linalg.eigh(covariance).eigenvectors.float() for covariance in covariances]

    def turn_to(self, bases: list[Tensor], momentum: Tensor | None) -> None:
        """Adopt `bases`, and carry `momentum` over. Tensors stay where a CUDA graph finds them."""
        unrotated = self.backward(self.stand_in if momentum is None else momentum)
        for axis, basis in zip(self.axes.values(), bases, strict=True):
            axis.basis.copy_(basis)
        if momentum is not None:
            momentum.copy_(self.forward(unrotated))


def _multiplied(values: Tensor, matrices: Mapping[int, Tensor]) -> Tensor:
    """`values` times a matrix along some axes. Each turn takes the first axis and puts it last."""
    for place in range(values.dim()):
        rows = values.flatten(1).T
        rows = rows @ matrices[place] if place in matrices else rows.contiguous()
        values = rows.view(*values.shape[1:], -1)
    return values
