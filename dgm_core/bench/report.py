"""Showing comparisons as a table or a plot."""

from collections.abc import Sequence
from pathlib import Path

from rich import box
from rich.table import Table

from dgm_core.bench.compare import Comparison
from dgm_core.io.plotting import panels, save_figure


def table(comparison: Comparison) -> Table:
    """One comparison, for the terminal."""
    fused = comparison.implementations["fused"].median_ms
    notes = [
        f"{comparison.speedup:.2f}× {comparison.best_baseline}; the machine's limit is "
        f"{comparison.floor_ms:.3g} ms, {comparison.floor_ms / fused:.0%} of fused",
        *(f"{name} left out: {reason}" for name, reason in comparison.left_out.items()),
    ]
    result = Table(
        title=f"{comparison.operator}: {comparison.case}",
        caption="\n".join(notes).replace("[", r"\["),
        box=box.SIMPLE_HEAD,
        min_width=72,
        title_justify="left",
        caption_justify="left",
    )
    result.add_column("")
    replayed = comparison.implementations["fused"].replayed_ms is not None
    for header in ("Median ms", "Spread ms", "Peak MB", *["Replayed ms"] * replayed):
        result.add_column(header, justify="right")
    for name, entry in comparison.implementations.items():
        cells = f"{entry.median_ms:.2f}", f"{entry.spread_ms:.2f}", f"{entry.peak_mb:.1f}"
        result.add_row(name, *cells, *([f"{entry.replayed_ms:.3f}"] if entry.replayed_ms else []))
    return result


def plot(comparisons: Sequence[Comparison], path: Path) -> None:
    """Write a bar chart for each comparison into one figure at `path`."""
    figure, grid = panels(len(comparisons), 1, 7, 1.6)
    for axes, comparison in zip(grid[:, 0], comparisons, strict=True):
        names, entries = list(comparison.implementations), comparison.implementations.values()
        colours = ["tab:orange" if name == "fused" else "tab:gray" for name in names]
        spreads = [entry.spread_ms / 2 for entry in entries]
        axes.barh(names, [entry.median_ms for entry in entries], xerr=spreads, color=colours)
        axes.axvline(comparison.floor_ms, color="black", linestyle=":")
        axes.invert_yaxis()
        axes.set_title(f"{comparison.operator}: {comparison.case}", loc="left", fontsize=10)
    figure.supxlabel("ms, forward + backward (dotted: the machine's limit)", fontsize=10)
    save_figure(figure, path)
