"""Fitting a map for `dgm posterior`, and reporting on it, against a reference if there is one.

A map that fails its check gets its report and figure too, and the report says so.
"""

import json
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from torch import Tensor
from torch.distributions import MultivariateNormal

from dgm_core.data.tables import write_csv
from dgm_core.data.toy import MIXTURES
from dgm_core.errors import InputError
from dgm_core.io.files import replace_atomically
from dgm_core.io.model_file import ModelFormat
from dgm_core.io.plotting import save_figure
from dgm_core.randomness import seeded
from dgm_core.training import Position, position_in
from dgm_core.transport.criteria import (
    Report,
    diagnosis_report,
    diversity,
    moment_errors,
    summaries,
    timed_samples,
)
from dgm_core.transport.density import LogDensity
from dgm_core.transport.fitting import TASK, MethodName, fit_transport_map
from dgm_core.transport.maps import TransportMap, UnreliableMapError
from dgm_core.transport.mcmc import Chains, pcn
from dgm_core.transport.problems import figures, known
from dgm_core.transport.problems.elliptic import Elliptic
from dgm_core.transport.problems.own import own_problem
from dgm_core.transport.support import checked_dim, checked_names, labels_of

SAMPLES, EXACT_SAMPLES, SNAPSHOT_SAMPLES = 4000, 20_000, 2000
SNAPSHOTS_AT = (0.0, 0.25, 0.4, 0.55)
CHAINS = ModelFormat("dgm-chains", 1, "a set of MCMC chains")
REPORT_FILE, SAMPLES_FILE, MAX_PLOTTED = "report.json", "samples.csv", 10


@dataclass(frozen=True)
class Options:
    """The arguments of `fit_transport_map` that `dgm posterior` sets."""

    out: Path
    seed: int = 0
    method: MethodName = "auto"
    steps: int | None = None
    minutes: float | None = None
    device: str = "cpu"


def solve_file(file: Path, options: Options, plotted: Sequence[str] = ()) -> Report:
    """Fit a map to the posterior that the Python `file` defines, and report on it.

    The run's folder also gets samples, and a corner plot of the `plotted` parameters or the first.
    """
    with own_problem(file) as arguments:
        if plotted:
            dim = checked_dim(arguments["dim"])
            labels = labels_of(checked_names(arguments.get("names"), dim), dim)
            if unknown := [name for name in plotted if name not in labels]:
                raise InputError(f"{file} has no parameter {unknown[0]}: its first is {labels[0]}")
        transport, report = _fit(options=options, **arguments)
    samples = transport.sample(SAMPLES * (5 if transport.dim <= 100 else 1), options.seed)
    report["parameters"] = summaries(samples, transport.labels)
    shown = plotted or transport.labels[:MAX_PLOTTED]
    title = file.name
    if "faults" in report:
        title += ": this map failed its check"
        (options.out / SAMPLES_FILE).unlink(missing_ok=True)
    else:
        write_csv(options.out / SAMPLES_FILE, samples[:SAMPLES].numpy(), transport.labels)
    columns = [transport.labels.index(name) for name in shown]
    return _written(report, figures.corner_figure(samples[:, columns], shown, title), options.out)


def solve_known(name: str, dim: int, options: Options) -> Report:
    """Fit a map to "gaussians", "banana" or "linear" (in `dim` dimensions), and report on it.

    The report and a figure are also written to the run's folder. "gaussians" uses SVGD unless told
    otherwise, so that there is training to watch.
    """
    problem = known.LinearGaussian(dim).known() if name == "linear" else getattr(known, name)()
    snapshots: dict[str, Tensor] = {}

    def observer(position: Position, transport: TransportMap) -> None:
        due = sum(mark <= position.fraction for mark in SNAPSHOTS_AT)
        if problem.dim == 2 and len(snapshots) < due:
            snapshots[f"step {position.step}"] = transport.sample(SNAPSHOT_SAMPLES, 0)

    method = "svgd" if name == "gaussians" and options.method == "auto" else options.method
    transport, report = _fit(
        problem.log_density,
        problem.dim,
        options,
        prior=problem.prior,
        method=method,
        observer=observer,
    )
    samples, independence = timed_samples(
        transport, SAMPLES * (5 if problem.dim == 2 else 1), options.seed
    )
    with seeded(options.seed + 1):
        exact = problem.exact(EXACT_SAMPLES)
    report |= (
        moment_errors(samples, exact) | independence | {"diversity": diversity(samples, exact)}
    )
    if name == "gaussians":
        shares = MIXTURES["8-gaussians"].shares_in(samples)
        report |= {
            "least share of a mode": float(shares.min()),
            "greatest share": float(shares.max()),
        }
    if problem.dim == 2:
        return _written(
            report, figures.snapshots_figure(snapshots | {"trained": samples}, exact), options.out
        )
    return _written(report, figures.signal_figure(samples, exact), options.out)


def solve_elliptic(problem: Elliptic, options: Options, reference_size: float | None) -> Report:
    """Fit a map to `problem` and report on it, also into the run's folder.

    `reference_size` is the effective sample size to ask of MCMC, or None to go without.
    """
    prior = MultivariateNormal(problem.prior.mean, scale_tril=problem.prior.root)
    shape = problem.side, problem.side
    transport, report = _fit(
        problem.log_density,
        problem.side**2,
        options,
        prior=prior,
        method=options.method,
        field_shape=shape,
    )
    samples, independence = timed_samples(transport, SAMPLES, options.seed)
    report |= independence
    if reference_size is None:
        return _written(report, figures.fields_figure(problem, {"map": samples}), options.out)
    chains = _reference(problem, options, reference_size)
    reference = chains.draws.flatten(0, 1)
    directions = problem.best_observed(reference[:: len(reference) // 16])
    with seeded(options.seed + 1):
        of_map, of_mcmc, of_prior = (
            problem.whiten(x) @ directions for x in (samples, reference, prior.sample((SAMPLES,)))
        )
    rate = float(report["effective samples a second"])
    its_rate = chains.effective_size / chains.seconds
    saving = 1 / its_rate - 1 / rate
    report |= moment_errors(samples, reference) | moment_errors(of_map, of_mcmc, ", best-observed")
    report |= moment_errors(of_prior, of_mcmc, ", best-observed, of the prior")
    report |= {
        "diversity": diversity(samples, reference),
        "MCMC steps a chain": chains.steps,
        "MCMC step size": chains.step_size,
        "MCMC acceptance": chains.acceptance,
        "MCMC R-hat": chains.r_hat,
        "MCMC effective sample size": chains.effective_size,
        "MCMC effective samples a second": its_rate,
        "speed over MCMC": rate / its_rate,
        "break-even samples": float(report["training seconds"]) / saving if saving > 0 else "never",
    }
    return _written(
        report, figures.fields_figure(problem, {"map": samples, "MCMC": reference}), options.out
    )


def _fit(
    log_density: LogDensity, dim: int, options: Options, **more: Any
) -> tuple[TransportMap, Report]:
    earlier, start = position_in(options.out, TASK).seconds, time.monotonic()
    try:
        transport = fit_transport_map(log_density, dim, **asdict(options) | more)
    except UnreliableMapError as error:
        transport = error.transport
    assert transport.diagnosis is not None
    return transport, {
        "method": transport.method,
        "training seconds": earlier + time.monotonic() - start,
    } | diagnosis_report(transport.diagnosis)


def _reference(problem: Elliptic, options: Options, size: float) -> Chains:
    """Kept in the run's folder, since it takes longer than the map."""
    path = options.out / "mcmc.safetensors"
    if path.exists():
        chains = CHAINS.read(
            path, lambda described, tensors: Chains(tensors["draws"], **described["run"])
        )
        if chains.effective_size >= size:
            return chains
    chains = pcn(problem.log_likelihood, problem.prior, effective_size=size, seed=options.seed)
    described = asdict(chains)
    CHAINS.write(path, {"draws": described.pop("draws")}, {"run": described})
    return chains


def _written(report: Report, figure: Figure, out: Path) -> Report:
    save_figure(figure, out / "posterior.png")
    with replace_atomically(out / REPORT_FILE) as stream:
        stream.write(json.dumps(report, indent=2).encode())
    return report
