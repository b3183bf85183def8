"""A map with a known Jacobian, trained on the talk's objective itself: KL(G♯N(0, I) ‖ p).

It departs from a Gaussian only in the few directions where the target does (Brennan et al., 2020).
"""

import torch
from torch import Tensor, nn

from dgm_core.networks.images import UNet
from dgm_core.networks.tables import mlp
from dgm_core.ops import Backend
from dgm_core.transport.density import Target

DIRECTIONS, STEERED = 64, 24
GRADIENT_SAMPLES, COUPLINGS, WIDTH = 2048, 4, 64


class Coupling(nn.Module):
    """Scales and shifts every other coordinate, by a function of the rest."""

    moved: Tensor

    def __init__(self, size: int, parity: int) -> None:
        super().__init__()
        self.register_buffer("moved", ((torch.arange(size) + parity) % 2).float(), persistent=False)
        self.network = _starting_at_zero(mlp(size, 2 * size, WIDTH, depth=2))

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor]:
        shift, log_scale = self.network(points * (1 - self.moved)).chunk(2, 1)
        log_scale = 2 * (log_scale / 2).tanh() * self.moved
        return points * log_scale.exp() + shift * self.moved, log_scale.sum(1)


class FieldSteering(nn.Module):
    """A U-net reads the field, less its best-observed components, and then sets those.

    Fine detail changes what sensors read, and the components that they see must make up for it.
    """

    to_field: Tensor
    mean_field: Tensor
    from_field: Tensor

    def __init__(self, field_shape: tuple[int, int], count: int, backend: Backend) -> None:
        super().__init__()
        dim, self.field_shape = field_shape[0] * field_shape[1], field_shape
        self.register_buffer("to_field", torch.zeros(dim, dim))
        self.register_buffer("mean_field", torch.zeros(dim))
        self.register_buffer("from_field", torch.zeros(dim, count))
        self.unet = UNet(1, 1, 16, backend)
        self.head = _starting_at_zero(mlp(2 * count, 2 * count, 2 * WIDTH, depth=2))

    def forward(self, rest: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        """A shift and a log scale for each steered component."""
        field = torch.addmm(self.mean_field, rest, self.to_field).view(-1, 1, *self.field_shape)
        shift = self.unet(field, rest.new_ones(1, 1)).flatten(1) @ self.from_field
        more, log_scale = self.head(torch.cat([shift, context], 1)).chunk(2, 1)
        return shift + more, log_scale.tanh()


class Flow(nn.Module):
    basis: Tensor

    def __init__(self, dim: int, field_shape: tuple[int, int] | None, backend: Backend) -> None:
        super().__init__()
        size = min(dim, DIRECTIONS)
        self.steered = min(STEERED, size // 2)
        self.register_buffer("basis", torch.eye(dim, size))
        self.couplings = nn.ModuleList(Coupling(size, layer) for layer in range(COUPLINGS))
        self.mixing, self.offset = (
            nn.Parameter(torch.zeros(size, size)),
            nn.Parameter(torch.zeros(size)),
        )
        self.shift, self.log_scale = nn.Parameter(torch.zeros(dim)), nn.Parameter(torch.zeros(dim))
        self.steering = FieldSteering(field_shape, self.steered, backend) if field_shape else None

    @torch.no_grad()
    def aim_at(self, target: Target) -> None:
        """Take the directions in which the target's score departs most from N(0, I)'s."""
        points = torch.randn(GRADIENT_SAMPLES, target.dim, device=target.device)
        departures = target.score(points)[1] + points
        sizes = departures.norm(dim=1, keepdim=True)
        departures = departures / sizes.clamp(min=sizes.median())  # or a few outliers would decide
        self.basis = (
            torch.linalg.eigh(departures.T @ departures)[1]
            .flip(1)[:, : self.basis.shape[1]]
            .contiguous()
        )
        if self.steering is not None:
            root, mean = target.frame.root.float(), target.frame.mean.float()
            scale = root.square().sum(1).mean().sqrt()
            self.steering.to_field.copy_(root.T / scale)
            self.steering.mean_field.copy_((mean - mean.mean()) / scale)
            self.steering.from_field.copy_(
                torch.linalg.solve(root.T / scale, self.basis[:, : self.steered])
            )

    def forward(self, noise: Tensor) -> Tensor:
        return self.with_log_jacobian(noise)[0]

    def with_log_jacobian(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        inside = noise @ self.basis
        outside, log_jacobian = (
            noise - inside @ self.basis.T,
            self.mixing.trace() + self.log_scale.sum(),
        )
        for coupling in self.couplings:
            inside, change = coupling(inside)
            log_jacobian = log_jacobian + change
        inside = inside @ (self.mixing.triu(1) + self.mixing.diag().exp().diag()) + self.offset
        points = (outside + inside @ self.basis.T) * self.log_scale.exp() + self.shift
        if self.steering is None:
            return points, log_jacobian
        axes = self.basis[:, : 2 * self.steered]
        steered, context = (points @ axes).chunk(2, 1)
        rest = points - steered @ axes[:, : self.steered].T
        shift, log_scale = self.steering(rest, context)
        steered = steered * log_scale.exp() + shift
        return rest + steered @ axes[:, : self.steered].T, log_jacobian + log_scale.sum(1)


def flow_loss(target: Target, flow: Flow, count: int) -> tuple[Tensor, dict[str, Tensor]]:
    noise = torch.randn(count, target.dim, device=target.device)
    samples, log_jacobian = flow.with_log_jacobian(noise)
    values, scores = target.score(samples)
    kl = (-noise.square().sum(1) / 2 - log_jacobian.detach() - values).mean()
    return -((scores * samples).sum(1) + log_jacobian).mean(), {"kl_plus_constant": kl}


def _starting_at_zero(network: nn.Sequential) -> nn.Sequential:
    for weight in network[-1].parameters():
        nn.init.zeros_(weight)
    return network
