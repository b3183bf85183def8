"""Word attention, forward + backward: fused against eager torch, torch.compile and SDPA."""

import argparse
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from benchmarks.timing import median_milliseconds, print_row
from dgm_core.memory import keep_freed_memory
from dgm_core.ops import word_attention

SHAPES = ("20,32,128,18", "20,32,64,18", "14,48,128,12", "4,64,96,40", "1,32,64,18")
Attention = Callable[[Tensor, Tensor, Tensor], Tensor]


def sdpa(features: Tensor, words: Tensor, lengths: Tensor) -> Tensor:
    real = torch.arange(words.shape[1], device=words.device) < lengths[:, None]
    pixels, keys = features.flatten(2).mT.contiguous()[:, None], words[:, None]
    context = F.scaled_dot_product_attention(pixels, keys, keys, real[:, None, None], scale=1.0)
    return context[:, 0].mT.view_as(features)


def compare(shape: str, layout: torch.memory_format, full: bool, device: str, rounds: int) -> None:
    batch, channels, side, width = map(int, shape.split(","))
    features, gradient = (
        torch.randn(batch, channels, side, side, device=device).contiguous(memory_format=layout)
        for _ in range(2)
    )
    words = torch.randn(batch, width, channels, device=device) / channels**0.5
    inputs = features.requires_grad_(), words.requires_grad_()
    shortest = (
        width if full else width // 2
    )  # the kernel skips padding, so `full` is its worst case
    lengths = torch.linspace(width, shortest, batch, device=device).round().long()

    def both_ways(attend: Attention) -> tuple[Tensor, ...]:
        context = attend(*inputs, lengths)
        return context, *torch.autograd.grad(context, inputs, gradient)

    def eager(features: Tensor, words: Tensor, lengths: Tensor) -> Tensor:
        return word_attention(features, words, lengths, backend="torch")

    torch.compiler.reset()
    rivals: dict[str, Attention] = {
        "eager": eager,
        "compiled": torch.compile(eager, fullgraph=True, dynamic=False),
        "sdpa": sdpa,
        "fused": partial(word_attention, backend="fused"),
    }
    expected = both_ways(eager)
    for attend in rivals.values():
        for found, wanted in zip(both_ways(attend), expected, strict=True):
            assert (found - wanted).abs().max() <= 1e-4 * wanted.abs().max()
    times = median_milliseconds({k: partial(both_ways, v) for k, v in rivals.items()}, rounds)
    best_rival = min(time for name, time in times.items() if name != "fused")
    name = "channels-last" if layout == torch.channels_last else "NCHW"
    size = f"{batch}×{channels}×{side}×{side}, {int(lengths[-1])} to {width} words"
    print_row(size, name, *times.values(), f"{best_rival / times['fused']:.1f}×")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=SHAPES, help="batch,channels,side,words")
    parser.add_argument("--full", action="store_true", help="no caption has padding")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--keep-memory", action="store_true", help="as the attngan command does")
    arguments = parser.parse_args()
    if arguments.keep_memory:
        keep_freed_memory()
    torch.manual_seed(0)
    print_row("Shape", "Layout", "Eager ms", "Compiled ms", "SDPA ms", "Fused ms", "Against best")
    for shape in arguments.shapes:
        for layout in (torch.contiguous_format, torch.channels_last):
            compare(shape, layout, arguments.full, arguments.device, arguments.rounds)


if __name__ == "__main__":
    main()
