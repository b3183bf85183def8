// Checks and allocation, shared by the CPU and CUDA entry points. A Device supplies
// run(problem, tensor) for both problems.
#pragma once

#include <optional>
#include <tuple>

#include "common/tensors.h"
#include "gradient_penalty/problem.h"

namespace dgm::penalty {

template <typename Device>
Tensor mix_rows(Tensor first, std::optional<Tensor> second, Tensor amounts) {
  DGM_CHECK(first.dim() == 2 && has_shape(amounts, {first.size(0)}) &&
                (!second || second->sizes().equals(first.sizes())),
            "mix_rows: expected rows [B, N], the same again, and amounts [B]");
  Tensor result = torch::stable::new_empty(first, first.sizes());
  const Mix p{first.size(0),
              first.size(1),
              dense_floats(first, first),
              second ? dense_floats(*second, first) : nullptr,
              dense_floats(amounts, first),
              dense_floats(result, first)};
  if (result.numel() > 0) Device::run(p, first);
  return result;
}

template <typename Device>
std::tuple<Tensor, Tensor> norm_penalties(Tensor gradients, double target, bool one_sided) {
  DGM_CHECK(gradients.dim() == 2, "norm_penalties: expected gradients [B, N]");
  Tensor penalties = torch::stable::new_empty(gradients, {gradients.size(0)});
  Tensor slopes = torch::stable::empty_like(penalties);
  const Norms p{gradients.size(0),
                gradients.size(1),
                dense_floats(gradients, gradients),
                float(target),
                one_sided,
                dense_floats(penalties, gradients),
                dense_floats(slopes, gradients)};
  if (p.rows > 0) Device::run(p, gradients);
  return {penalties, slopes};
}

}  // namespace dgm::penalty
