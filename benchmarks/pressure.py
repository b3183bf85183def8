"""The time of one pressure solve with its adjoint gradient, on one core."""

import torch

from dgm_core.bench.measure import time_in_turns
from dgm_core.transport.problems.elliptic import elliptic


def main() -> None:
    torch.set_num_threads(1)
    problem = elliptic()
    for batch in (1, 32):
        fields = problem.prior(torch.randn(batch, problem.side**2)).requires_grad_()

        def solve(fields: torch.Tensor = fields) -> object:
            return torch.autograd.grad(problem.log_likelihood(fields).sum(), fields)

        timing = time_in_turns({"solve": solve}, rounds=20)["solve"]
        print(f"batch {batch}: {timing.median_ms / batch:.2f} ms a solve")


if __name__ == "__main__":
    main()
