import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import spectral_norm

from dgm_core.ops import gradient_penalty
from tests.support import (
    DEVICES,
    assert_close,
    assert_relative,
    fused_operators,
    needs_kernels,
    strided,
)

pytestmark = needs_kernels


def stack(*middle, first=None):
    layers = [
        first or nn.Conv2d(3, 4, 4, 2, 1),
        *middle,
        nn.Conv2d(4, 2, 3, 2),
        nn.LeakyReLU(0.2, True),
    ]
    return nn.Sequential(*layers, nn.Flatten(), nn.LazyLinear(1))


class Conditioned(nn.Module):
    """It looks up a condition, and makes one of its filters from its input."""

    def __init__(self):
        super().__init__()
        self.table, self.conv = nn.Embedding(5, 4), nn.Conv1d(3, 4, 3, stride=3)

    def forward(self, images):
        hidden = (self.conv(images.flatten(2)) + self.table.weight[: len(images), :, None]).relu()
        return F.conv1d(hidden, weight=hidden[:2, :, :3].tanh()).mean((1, 2))


CRITICS = {
    "relu": lambda: stack(nn.ReLU(True)),
    "pooling": lambda: stack(nn.ReLU6(), nn.MaxPool2d(2, 1), nn.AvgPool2d(2, 1)),
    "curved": lambda: stack(nn.Softplus(), nn.Conv2d(4, 4, 3, padding="same"), nn.Tanh()),
    "batch norm": lambda: stack(nn.ReLU(), nn.BatchNorm2d(4), nn.GELU()),
    "spectral norm": lambda: stack(nn.ReLU(), first=spectral_norm(nn.Conv2d(3, 4, 3))),
    "dropout": lambda: stack(nn.Dropout(0.3), nn.SiLU()),
    "odd geometry": lambda: stack(nn.ReLU(), nn.Conv2d(4, 4, (2, 3), (3, 1), 4, (1, 2), groups=2)),
    "conditioned": Conditioned,
    "linear": lambda: nn.Sequential(nn.Flatten(), nn.LazyLinear(1)),
}


def problem(name, batch=3):
    torch.manual_seed(0)
    critic, (real, fake) = CRITICS[name](), torch.randn(2, batch, 3, 13, 14)
    critic(real)
    return critic, real, fake, torch.rand(batch)


def by_definition(critic, real, fake, mix, target=1.0, one_sided=False):
    share = mix.view(-1, 1, 1, 1)
    points = (share * real + (1 - share) * fake).requires_grad_()
    (gradient,) = torch.autograd.grad(critic(points).sum(), points, create_graph=True)
    excess = gradient.flatten(1).norm(dim=1) - target
    return (excess.clamp(min=0) if one_sided else excess).square().mean()


def results(penalty, critic, *arguments, **options):
    critic = copy.deepcopy(critic).to(arguments[0])
    torch.manual_seed(1)
    value = penalty(critic, *arguments, **options)
    found = torch.autograd.grad(value, list(critic.parameters()), materialize_grads=True)
    return value, torch.cat([gradient.flatten() for gradient in found])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("backend", ["fused", "torch"])
@pytest.mark.parametrize("options", [{}, {"target": 0.0}, {"target": 0.05, "one_sided": True}])
@pytest.mark.parametrize("name", CRITICS)
def test_matches_float64(name, options, backend, device):
    critic, *inputs = problem(name)
    inputs = [tensor.to(device) for tensor in inputs]
    exact = inputs if name == "dropout" else [tensor.double() for tensor in inputs]
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        found = results(gradient_penalty, critic, *inputs, **options, backend=backend)
    assert_relative(found, results(by_definition, critic, *exact, **options))


class Wide(nn.Module):
    """Large enough for each fused convolution. It views its maps, and writes through a view."""

    def __init__(self, activation, channels_last):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(3, 9, 4, 2, 1),
            activation,
            nn.Conv2d(9, 10, 3, 1, 1),
            nn.BatchNorm2d(10),
            activation,
            nn.Conv2d(10, 11, 4, 2, 1),
        )
        self.last, self.channels_last = nn.Conv2d(11, 2, 3, 1, 1), channels_last

    def rows(self, maps):
        return (maps.permute(0, 2, 3, 1) if self.channels_last else maps).view(len(maps), -1)

    def forward(self, images):
        maps = self.body(images)
        self.rows(maps)[:, ::2].mul_(3)
        return self.rows(self.last(maps.tanh())).cumsum(1).mean(1)


@pytest.mark.parametrize("activation", [nn.LeakyReLU(0.2, True), nn.SiLU()])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_on_fused_convolutions_it_matches_float64_and_keeps_the_layout(activation, layout):
    torch.manual_seed(0)
    critic = Wide(activation, layout == torch.channels_last).to(memory_format=layout)
    inputs = *torch.randn(2, 4, 3, 20, 28), torch.rand(4)
    found = []
    used = fused_operators(
        lambda: found.extend(results(gradient_penalty, critic, *inputs, backend="fused"))
    )
    assert {"thin_conv", "conv3x3", "halving_conv"} <= used
    assert_relative(found, results(by_definition, critic, *(x.double() for x in inputs)))


@pytest.mark.parametrize(
    "layout", [strided, lambda x: x.contiguous(memory_format=torch.channels_last)]
)
@pytest.mark.parametrize("batch", [1, 4])
def test_any_layout(layout, batch):
    critic, real, fake, mix = problem("relu", batch)
    found = results(gradient_penalty, critic, layout(real), fake, mix, backend="fused")
    assert_relative(found, results(by_definition, critic, real, fake, mix))


def test_a_relu_critic_takes_four_passes_and_every_parameter_gets_a_gradient():
    critic, *inputs = problem("relu")
    with torch.profiler.profile() as profile:
        gradient_penalty(critic, *inputs, backend="fused").backward()
    names = [event.name for event in profile.events()]
    # For each of two layers: forward, transposed, and the two products of that one's backward.
    assert (names.count("aten::convolution"), names.count("aten::convolution_backward")) == (4, 2)
    assert all(parameter.grad is not None for parameter in critic.parameters())


@pytest.mark.parametrize("backend", ["fused", "torch"])
def test_a_zero_gradient_stays_finite(backend):
    critic, *inputs = problem("linear")
    nn.init.zeros_(critic[1].weight)
    value, gradient = results(gradient_penalty, critic, *inputs, backend=backend)
    assert value == 1 and not gradient.any()


def test_autocast_compile_and_no_grad():
    critic, *inputs = problem("relu")
    expected = results(by_definition, critic, *inputs)
    mixed = torch.autocast("cpu", torch.bfloat16)(gradient_penalty)
    assert_close(results(mixed, critic, *inputs, backend="fused"), expected, 5e-2)
    compiled = torch.compile(gradient_penalty, backend="aot_eager")
    assert_relative(results(compiled, critic, *inputs, backend="fused"), expected)
    with torch.no_grad():
        assert_relative([gradient_penalty(critic, *inputs, backend="fused")], expected[:1])


def test_second_derivatives():
    def curvature(penalty):
        def of(critic, *inputs):
            (first,) = torch.autograd.grad(
                penalty(critic, *inputs), critic[0].weight, create_graph=True
            )
            return first.square().sum()

        return of

    critic, *inputs = problem("curved")
    fused = curvature(lambda *arguments: gradient_penalty(*arguments, backend="fused"))
    assert_relative(
        results(fused, critic, *inputs), results(curvature(by_definition), critic, *inputs)
    )


def test_bad_arguments_raise():
    critic, real, fake, mix = problem("linear")
    for arguments in [
        (real, fake[1:]),
        (real, fake, mix[1:]),
        (real, fake.long()),
        (real[:0], fake[:0]),
    ]:
        with pytest.raises(ValueError, match="gradient_penalty"):
            gradient_penalty(critic, *arguments)
