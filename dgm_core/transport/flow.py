"""A normalising flow G, trained on the reverse KL divergence, KL(G♯N(0, I) ‖ p).

That is the objective in Pengchuan Zhang, "Analysis and applications of deep generative models"
(2018). G is a lazy map (Brennan et al., 2020): it departs from a Gaussian only in the few
directions where the target does.
"""

import torch
from torch import Tensor, nn

from dgm_core.networks.images import UNet
from dgm_core.networks.tables import mlp
from dgm_core.transport.density import AffineMap, Target, standard_log_prob

DIRECTIONS, STEERED = 128, 12
GRADIENT_SAMPLES, UNITS, WIDTH = 4096, 768, 64


class Bend(nn.Module):
    """A masked affine autoregressive layer (Kingma et al., 2016), on points [n, size].

    It scales and shifts each coordinate by a function of the later, or of the earlier, ones. The
    hidden units are products, since a first departure from a Gaussian is quadratic.
    """

    sees: Tensor
    moves: Tensor

    def __init__(self, size: int, units: int, from_later: bool) -> None:
        super().__init__()
        # The first coordinates depart most, so most units divide the inputs from outputs there.
        cuts, axes = torch.logspace(0, 0.9, units, size).long(), torch.arange(size)[:, None]
        sees = ((axes >= cuts) == from_later).float()
        self.register_buffer("sees", sees.repeat(1, 2), persistent=False)
        self.register_buffer("moves", (1 - sees.T).repeat(1, 2), persistent=False)
        falling = (1 + (axes - cuts).abs() / 8).rsqrt().repeat(1, 2) * self.sees
        self.first = nn.Parameter(
            torch.randn_like(falling) * falling / falling.norm(dim=0).clamp(min=1)
        )
        self.gain = 7 / units**0.5  # so that Adam moves the outputs at one pace, however many units
        self.bias = nn.Parameter(torch.zeros(2 * units))
        self.second = nn.Parameter(torch.zeros(units, 2 * size))

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The moved points [n, size], and the log determinant [n] of the Jacobian."""
        shift, log_scale = self._shift_and_log_scale(points)
        return points * log_scale.exp() + shift, log_scale.sum(1)

    def invert(self, moved: Tensor) -> Tensor:
        """The points that go to `moved`. Each pass settles at least one more coordinate."""
        points = moved
        for _ in range(moved.shape[1]):
            shift, log_scale = self._shift_and_log_scale(points)
            points, before = (moved - shift) * (-log_scale).exp(), points
            if torch.equal(points, before):
                break
        return points

    def _shift_and_log_scale(self, points: Tensor) -> tuple[Tensor, Tensor]:
        value, gate = torch.addmm(self.bias, points, self.first * self.sees).chunk(2, 1)
        hidden = value * 2 * (gate / 4).tanh()
        shift, log_scale = (hidden @ (self.second * self.moves) * self.gain).chunk(2, 1)
        return shift, (log_scale / 2).tanh()


class FieldSteering(nn.Module):
    """A coupling layer: a U-net reads the field, less its best-observed components, and sets those.

    Fine detail changes what sensors read, and the components that they see must make up for it.
    """

    to_field: Tensor
    mean_field: Tensor
    from_field: Tensor

    def __init__(self, field_shape: tuple[int, int], count: int) -> None:
        super().__init__()
        dim, self.field_shape = field_shape[0] * field_shape[1], field_shape
        self.register_buffer("to_field", torch.zeros(dim, dim))
        self.register_buffer("mean_field", torch.zeros(dim))
        self.register_buffer("from_field", torch.zeros(dim, count))
        self.unet = UNet(1, 1, 8)
        self.head = _starting_at_zero(mlp(2 * count, 2 * count, 2 * WIDTH, depth=2))

    def forward(self, rest: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        """A shift and a log scale [n, count], from `rest` [n, dim] and `context` [n, count]."""
        field = torch.addmm(self.mean_field, rest, self.to_field).view(-1, 1, *self.field_shape)
        shift = self.unet(field, rest.new_ones(1, 1)).flatten(1) @ self.from_field
        more, log_scale = self.head(torch.cat([shift, context], 1)).chunk(2, 1)
        return shift + more, log_scale.tanh()


class Flow(nn.Module):
    """From noise [n, dim] to whitened samples. With `field_shape`, it ends in a U-net coupling."""

    basis: Tensor

    def __init__(self, dim: int, field_shape: tuple[int, int] | None) -> None:
        super().__init__()
        size = min(dim, DIRECTIONS)
        self.steered = min(STEERED, size // 2)
        self.register_buffer("basis", torch.eye(dim, size))
        self.bends = nn.ModuleList([Bend(size, UNITS // 8, False), Bend(size, UNITS, True)])
        self.mixing = nn.Parameter(torch.zeros(size, size))
        self.offset = nn.Parameter(torch.zeros(size))
        self.shift, self.log_scale = nn.Parameter(torch.zeros(dim)), nn.Parameter(torch.zeros(dim))
        self.steering = FieldSteering(field_shape, self.steered) if field_shape else None

    @torch.no_grad()
    def aim_at(self, target: Target, prior: AffineMap | None) -> None:
        """Take the directions in which the target's score departs most from N(0, I)'s.

        Those that the data narrows most, against the `prior`, come first and so depend on the rest.
        """
        points = torch.randn(GRADIENT_SAMPLES, target.dim, device=target.device)
        departures = target.score(points)[1] + points
        sizes = departures.norm(dim=1, keepdim=True)
        departures = departures / sizes.clamp(min=sizes.median())  # or a few outliers would decide
        importance = departures.T @ departures
        importance = importance / torch.linalg.matrix_norm(importance)
        if prior is not None:
            narrowing = torch.linalg.solve(target.affine.root, prior.root).float()
            importance = importance + 0.3 * narrowing @ narrowing.T
        self.basis.copy_(torch.linalg.eigh(importance)[1].flip(1)[:, : self.basis.shape[1]])
        if self.steering is not None:
            root, mean = target.affine.root.float(), target.affine.mean.float()
            scale = root.square().sum(1).mean().sqrt()
            self.steering.to_field.copy_(root.T / scale)
            self.steering.mean_field.copy_((mean - mean.mean()) / scale)
            self.steering.from_field.copy_(
                torch.linalg.solve(root.T / scale, self.basis[:, : self.steered])
            )

    def forward(self, noise: Tensor) -> Tensor:
        return self.with_log_jacobian(noise)[0]

    def with_log_jacobian(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Samples [n, dim] from `noise`, and the log determinant [n] of the Jacobian."""
        inside = noise @ self.basis
        outside = noise - inside @ self.basis.T
        log_jacobian = self.mixing.trace() + self.log_scale.sum()
        for layer in self.bends:
            inside, change = layer(inside)
            log_jacobian = log_jacobian + change
        inside = inside @ self._triangle() + self.offset
        points = (outside + inside @ self.basis.T) * self.log_scale.exp() + self.shift
        if self.steering is None:
            return points, log_jacobian
        points, change = self._steer(points, self.steering, backwards=False)
        return points, log_jacobian + change

    def log_prob(self, points: Tensor) -> Tensor:
        """The log density [n] of the samples, at `points` [n, dim]."""
        points, log_jacobian = points.float(), self.mixing.trace() + self.log_scale.sum()
        if self.steering is not None:
            points, change = self._steer(points, self.steering, backwards=True)
            log_jacobian = log_jacobian + change
        points = (points - self.shift) * (-self.log_scale).exp()
        inside = points @ self.basis
        outside = points - inside @ self.basis.T
        inside = (inside - self.offset) @ self._triangle().inverse()
        for layer in reversed(self.bends):
            assert isinstance(layer, Bend)
            inside = layer.invert(inside)
            log_jacobian = log_jacobian + layer(inside)[1]
        return standard_log_prob(outside + inside @ self.basis.T).sum(1) - log_jacobian

    def _triangle(self) -> Tensor:
        return self.mixing.tril(-1) + self.mixing.diag().exp().diag()

    def _steer(
        self, points: Tensor, steering: FieldSteering, backwards: bool
    ) -> tuple[Tensor, Tensor]:
        """The coupling layer or its inverse, and the log determinant of the former."""
        axes = self.basis[:, : 2 * self.steered]
        steered, context = (points @ axes).chunk(2, 1)
        rest = points - steered @ axes[:, : self.steered].T
        shift, log_scale = steering(rest, context)
        scale = log_scale.exp()
        steered = (steered - shift) / scale if backwards else steered * scale + shift
        return rest + steered @ axes[:, : self.steered].T, log_scale.sum(1)


def flow_loss(target: Target, flow: Flow, count: int) -> tuple[Tensor, dict[str, Tensor]]:
    """A scalar with the reverse KL's gradient, from `count` samples, and the values to log."""
    noise = torch.randn(count, target.dim, device=target.device)
    samples, log_jacobian = flow.with_log_jacobian(noise)
    values, scores = target.score(samples)
    kl = (-noise.square().sum(1) / 2 - log_jacobian.detach() - values).mean()
    return -((scores * samples).sum(1) + log_jacobian).mean(), {"kl_plus_constant": kl}


def _starting_at_zero(network: nn.Sequential) -> nn.Sequential:
    for weight in network[-1].parameters():
        nn.init.zeros_(weight)
    return network
