"""Transport maps against a long NUTS run (NumPyro), beside a short one and pocoMC.

Every sampler has its default settings and one thread, and the times are CPU seconds. The models
played no part in choosing the maps' settings. It needs the `posteriors` extra.
"""

import argparse
import math
import os
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from sklearn import datasets
from threadpoolctl import threadpool_limits

from dgm_core.io.markdown import markdown_table
from dgm_core.transport import UnreliableMapError, fit_transport_map

Array = Any
Result = dict[str, Any]
"""Each coordinate's "mean" and "deviation", and the "evidence" and "seconds"."""


@dataclass(frozen=True)
class Model:
    """Normal priors on unbounded parameters, and a likelihood for NumPy, JAX or torch, as `xp`."""

    prior_means: Sequence[float]
    prior_scales: Sequence[float]
    log_likelihood: Callable[..., Array]
    """Of `xp`, points [n, dim] and the `data`."""
    data: tuple[Array, ...]
    groups: int = 0
    """Further parameters, drawn from N(first parameter, exp(second parameter)²)."""

    @property
    def dim(self) -> int:
        return len(self.prior_means) + self.groups

    def terms(self, xp: Any, convert: Callable[[Array], Array]) -> tuple[Any, Any]:
        """The log prior and the log likelihood, from [n, dim] to [n]."""
        means, log_scales, *data = map(
            convert, (np.array(self.prior_means), np.log(self.prior_scales), *self.data)
        )

        def log_prior(x: Array) -> Array:
            top = normal(xp, x[:, : len(means)], means, log_scales)
            return top + normal(xp, x[:, len(means) :], x[:, :1], x[:, 1:2]) if self.groups else top

        return log_prior, lambda x: self.log_likelihood(xp, x, *data)

    def from_prior(self, count: int) -> Array:
        top = np.random.normal(self.prior_means, self.prior_scales, (count, len(self.prior_means)))
        groups = top[:, :1] + np.exp(top[:, 1:2]) * np.random.randn(count, self.groups)
        return np.hstack([top, groups])


def normal(xp: Any, value: Array, mean: Array, log_scale: Array) -> Array:
    terms = ((value - mean) * xp.exp(-log_scale)) ** 2 / 2 + log_scale + math.log(2 * math.pi) / 2
    return -terms.sum(1)


def standardised(table: Array) -> Array:
    return (table - table.mean(0)) / table.std(0)


def with_intercept(table: Array) -> Array:
    return np.vstack([np.ones(len(table)), standardised(table).T])


def logistic() -> Model:
    """Whether each of 569 tumours is benign, from ten collinear measurements."""

    def log_likelihood(xp: Any, x: Array, signed: Array) -> Array:
        return -xp.logaddexp(signed[0] * 0, -x @ signed).sum(1)

    table, benign = datasets.load_breast_cancer(return_X_y=True)
    signed = with_intercept(table[:, :10]) * (2 * benign - 1)
    return Model([0] * 11, [2.5] * 11, log_likelihood, (signed,))


def robust() -> Model:
    """442 diabetes patients' progress, with Student-t errors (4 degrees of freedom)."""

    def log_likelihood(xp: Any, x: Array, design: Array, outcome: Array) -> Array:
        errors = (outcome - x[:, 1:] @ design) * xp.exp(-x[:, :1])
        return (math.log(3 / 8) - 2.5 * xp.log1p(errors**2 / 4) - x[:, :1]).sum(1)

    table, outcome = datasets.load_diabetes(return_X_y=True)
    data = with_intercept(table), outcome
    return Model([3, 150] + [0] * 10, [1, 100] + [50] * 10, log_likelihood, data)


def counts() -> Model:
    """Poisson counts in 12 groups, whose log rates have a centred hierarchical prior."""

    def log_likelihood(xp: Any, x: Array, exposure: Array, seen: Array, constant: Array) -> Array:
        return (seen * x[:, 2:] - exposure * xp.exp(x[:, 2:]) + constant).sum(1)

    random = np.random.default_rng(0)
    exposure = random.uniform(0.5, 6, 12)
    seen = random.poisson(exposure * np.exp(random.normal(0.5, 0.6, 12)))
    constant = seen * np.log(exposure) - [math.lgamma(count + 1) for count in seen]
    return Model([0, -0.5], [2, 0.7], log_likelihood, (exposure, seen, constant), groups=12)


def dose() -> Model:
    """A drug's absorption and elimination, from nine noisy concentrations."""

    def curve(xp: Any, x: Array, hours: Array) -> Array:
        elimination, gap = xp.exp(x[:, :1]), xp.exp(x[:, 1:2])
        rise = -xp.expm1(-gap * hours) * (1 + elimination / gap)
        return xp.exp(x[:, 2:3] - elimination * hours) * rise

    def log_likelihood(xp: Any, x: Array, hours: Array, seen: Array) -> Array:
        return normal(xp, seen, curve(xp, x, hours), x[:, 3:])

    hours, random = np.array([0.5, 1, 2, 3, 5, 7, 9, 12, 24]), np.random.default_rng(1)
    seen = curve(np, np.log([[0.15, 0.6, 10]]), hours)[0] + random.normal(0, 0.8, 9)
    return Model([-2, 0, 2, 0], [1, 1, 1, 1], log_likelihood, (hours, seen))


def volatility() -> Model:
    """Returns in 18 periods of five days, whose log volatility follows a random walk."""

    def log_likelihood(xp: Any, x: Array, walk: Array, returns: Array) -> Array:
        return normal(xp, returns, 0, x[:, :1] + xp.exp(x[:, 1:2]) * (x[:, 2:] @ walk))

    walk, random = np.triu(np.ones((18, 18))).repeat(5, 1), np.random.default_rng(2)
    returns = random.normal(0, np.exp(0.3 * random.normal(size=18) @ walk))
    return Model([0, -1.5] + [0] * 18, [1, 0.7] + [1] * 18, log_likelihood, (walk, returns))


MODELS = {make.__name__: make for make in (logistic, robust, counts, dose, volatility)}


def summary(samples: Array, weights: Array = None, **more: float) -> Result:
    mean = np.average(samples, 0, weights)
    return {"mean": mean, "deviation": np.average((samples - mean) ** 2, 0, weights) ** 0.5} | more


def transport_map(model: Model, seed: int) -> Result:
    log_prior, log_likelihood = model.terms(torch, lambda array: torch.tensor(array).float())
    try:
        found = fit_transport_map(lambda x: log_prior(x) + log_likelihood(x), model.dim, seed)
    except UnreliableMapError as error:
        print(error)
        found = error.transport
    assert found.diagnosis is not None and found.diagnosis.log_evidence is not None
    print(found.diagnosis, file=sys.stderr)
    samples = found.sample(100_000, seed).double().numpy()
    return summary(samples, evidence=found.diagnosis.log_evidence)


def nuts(model: Model, seed: int, draws: int = 1000, acceptance: float = 0.8) -> Result:
    import jax
    from numpyro import diagnostics, infer

    log_prior, log_likelihood = model.terms(jax.numpy, lambda array: jax.numpy.array(array, float))
    kernel = infer.NUTS(
        potential_fn=lambda x: -(log_prior(x[None]) + log_likelihood(x[None]))[0],
        target_accept_prob=acceptance,
    )
    options = {"num_chains": 4, "chain_method": "sequential", "progress_bar": False}
    run = infer.MCMC(kernel, num_warmup=1000, num_samples=draws, **options)
    starts = np.random.default_rng(seed).uniform(-1, 1, (4, model.dim))
    starts[:, : len(model.prior_means)] += model.prior_means
    run.run(jax.random.key(seed), init_params=jax.numpy.array(starts))
    chains = np.asarray(run.get_samples(group_by_chain=True))
    return summary(
        chains.reshape(-1, model.dim),
        size=diagnostics.effective_sample_size(chains).min(),
        r_hat=diagnostics.split_gelman_rubin(chains).max(),
        divergences=int(run.get_extra_fields()["diverging"].sum()),
    )


def long_nuts(model: Model, seed: int) -> Result:
    return nuts(model, 12345, draws=10_000, acceptance=0.9)


def pocomc(model: Model, seed: int) -> Result:
    from pocomc import Sampler

    log_prior, log_likelihood = model.terms(np, np.asarray)
    bounds = np.tile([-np.inf, np.inf], (model.dim, 1))
    prior = SimpleNamespace(logpdf=log_prior, rvs=model.from_prior, bounds=bounds, dim=model.dim)
    sampler = Sampler(prior, log_likelihood, vectorize=True, random_state=seed)
    sampler.run(progress=False)
    samples, weights, *_ = sampler.posterior(trim_importance_weights=False)
    return summary(samples, weights, evidence=sampler.evidence()[0])


SAMPLERS = {"map": transport_map, "pocomc": pocomc, "nuts": nuts}


@cache
def load_libraries(sampler: Callable[..., Result]) -> None:
    """So that no sampler is timed on its imports."""
    torch.optim.Adam([torch.zeros(1)])
    if sampler is pocomc:
        __import__("pocomc")
    elif sampler is not transport_map:
        os.environ.setdefault("XLA_FLAGS", "--xla_cpu_multi_thread_eigen=false")
        __import__("numpyro").enable_x64()


def measured(sampler: Callable[..., Result], name: str, seed: int, kept: Path | None) -> Result:
    """The sampler's result for one model. All but the map's are read from `kept`, if there."""
    path = (
        None
        if sampler is transport_map
        else kept and kept / f"{name}-{sampler.__name__}-{seed}.npz"
    )
    if path and path.exists():
        return dict(np.load(path))
    model = MODELS[name]()
    load_libraries(sampler)
    with threadpool_limits(1):
        start = time.process_time()
        result = sampler(model, seed)
        result["seconds"] = time.process_time() - start
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, **result)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=", ".join(MODELS))
    parser.add_argument("--sampler", action="append", choices=list(SAMPLERS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cache", type=Path, help="a folder that keeps the others' results")
    given = parser.parse_args()
    if unknown := set(given.models) - set(MODELS):
        parser.error(f"there is no model {unknown.pop()}")
    torch.set_num_threads(1)
    rows = []
    for name in given.models or MODELS:
        exact = measured(long_nuts, name, 0, given.cache)
        print(
            f"{name}: the reference has R-hat {exact['r_hat']:.3f}, least effective size "
            f"{exact['size']:,.0f} and {exact['divergences']} divergences",
            flush=True,
        )
        for sampler in given.sampler or SAMPLERS:
            found = measured(SAMPLERS[sampler], name, given.seed, given.cache)
            shifts = np.abs(found["mean"] - exact["mean"]) / exact["deviation"]
            ratios = np.abs(found["deviation"] / exact["deviation"] - 1)
            errors = [f"{np.sqrt(np.mean(e**2)):.3f}, {e.max():.3f}" for e in (shifts, ratios)]
            evidence = f"{found['evidence']:.2f}" if "evidence" in found else None
            rows.append([name, len(shifts), sampler, *errors, evidence, float(found["seconds"])])
            print(*rows[-1], file=sys.stderr)
    titles = ["mean error: rms, max", "deviation error: rms, max", "log evidence", "CPU seconds"]
    print(markdown_table(["model", "dim", "sampler", *titles], rows))


if __name__ == "__main__":
    main()
