"""An optimiser whose gradients are averaged over all training processes."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from dgm_core.training.distributed import world_size


class Learner:
    """Adam on `parameters`. A loss moves these alone, whatever other networks it ran through."""

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        learning_rate: float,
        betas: tuple[float, float] = (0.9, 0.999),
        max_gradient_norm: float | None = None,
    ) -> None:
        self.parameters, self.max_gradient_norm = list(parameters), max_gradient_norm
        self.optimizer = torch.optim.Adam(self._optimised(), learning_rate, betas, fused=True)
        self.replica: nn.Module | None = None
        if world_size() > 1:
            self.replica = DistributedDataParallel(
                _Holder(self.parameters), find_unused_parameters=True
            )

    def descend(self, loss: Tensor, rate_factor: float | Tensor = 1.0) -> Tensor:
        """One step, at `rate_factor` times the learning rate. Returns the detached loss."""
        self.optimizer.zero_grad()
        shared = loss if self.replica is None else self.replica(loss)
        torch.autograd.backward(shared, inputs=self.parameters)
        if self.max_gradient_norm:
            nn.utils.clip_grad_norm_(self.parameters, self.max_gradient_norm, foreach=True)
        group = self.optimizer.param_groups[0]
        group["lr"] = self.optimizer.defaults["lr"] * rate_factor
        group["capturable"] = loss.is_cuda and torch.cuda.is_current_stream_capturing()
        self._step()
        return loss.detach()

    def after_step(self) -> None:
        """Work that only some steps do, and that a captured step therefore cannot hold."""

    def _optimised(self) -> list[Tensor]:
        return list(self.parameters)

    def _step(self) -> None:
        self.optimizer.step()

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """For a forward pass of another's loss: fused operators then skip these gradients."""
        for parameter in self.parameters:
            parameter.requires_grad_(False)
        try:
            yield
        finally:
            for parameter in self.parameters:
                parameter.requires_grad_(True)

    def state_dict(self) -> Mapping[str, Any]:
        return self.optimizer.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state)


class _Holder(nn.Module):
    """DDP expects one forward call for each backward one, and a GAN makes several.

    So it wraps this, whose forward call only shows it the finished loss.
    """

    def __init__(self, parameters: list[nn.Parameter]) -> None:
        super().__init__()
        self.held = nn.ParameterList(parameters)

    def forward(self, loss: Tensor) -> Tensor:
        return loss
