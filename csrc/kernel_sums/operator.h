// Checks and allocation, shared by the CPU and CUDA entry points.
//
// A Device supplies slices(problem), total_count(problem) and run(problem, tensor).
#pragma once

#include <tuple>

#include "common/tensors.h"
#include "kernel_sums/problem.h"

namespace dgm::pairs {

// `a`, `b` and `bandwidths` are replaced by the tensors that the problem points into.
inline Problem describe(Tensor& a, Tensor& b, Tensor& bandwidths, int64_t kind,
                        bool leave_out_self) {
  DGM_CHECK(
      a.dim() == 2 && b.dim() == 2 && a.size(1) == b.size(1) && a.numel() > 0 && b.numel() > 0,
      "kernel sums: expected points [n, d] and [m, d], none of them empty");
  DGM_CHECK(bandwidths.dim() == 1 && bandwidths.numel() <= kMaxBandwidths && kind >= 0 && kind <= 4,
            "kernel sums: expected a known kernel and up to ", kMaxBandwidths, " bandwidths");
  Problem p{};
  p.kind = static_cast<Kind>(kind);
  p.a = dense_floats(a, a);
  p.b = dense_floats(b, a);
  p.bandwidths = dense_floats(bandwidths, a);
  p.bandwidth_count = bandwidths.numel();
  p.a_count = a.size(0);
  p.b_count = b.size(0);
  p.width = p.dimensions = a.size(1);
  p.leave_out_self = leave_out_self;
  return p;
}

// Returns the MMD's total, and the result's rows.
template <typename Device>
std::tuple<Tensor, Tensor> solve(Problem& p, const Tensor& like, bool with_rows) {
  p.slices = Device::slices(p);
  const Tensor rows =
      torch::stable::new_zeros(like, {p.slices, with_rows ? p.a_count : 0, p.width});
  const Tensor totals =
      torch::stable::new_zeros(like, {Device::total_count(p)}, ScalarType::Double);
  p.result = with_rows ? static_cast<float*>(rows.data_ptr()) : nullptr;
  p.totals = static_cast<double*>(totals.data_ptr());
  Device::run(p, like);
  return {torch::stable::to(sum_over(totals, 0), ScalarType::Float), sum_over(rows, 0)};
}

// Returns the MMD and its gradient, which is [0, d] unless wanted, and zero for a sample not
// wanted.
template <typename Device>
std::tuple<Tensor, Tensor> mmd2(Tensor points, int64_t split, Tensor bandwidths, int64_t kind,
                                bool unbiased, bool x_gradient, bool y_gradient) {
  Problem p = describe(points, points, bandwidths, kind, unbiased);
  DGM_CHECK(split > unbiased && p.a_count - split > unbiased, "mmd2: a sample has too few points");
  p.split = split;
  p.derivative = 1;
  p.gradient_of[0] = x_gradient;
  p.gradient_of[1] = y_gradient;
  set_mmd_weights(p);
  return solve<Device>(p, points, x_gradient || y_gradient);
}

template <typename Device>
Tensor kernel_sums(Tensor a, Tensor b, Tensor values, Tensor bandwidths, int64_t kind,
                   int64_t derivative, bool leave_out_self) {
  Problem p = describe(a, b, bandwidths, kind, leave_out_self);
  DGM_CHECK(values.dim() == 2 && values.size(0) == p.b_count && values.size(1) > 0 &&
                derivative >= 0 && derivative <= 2,
            "kernel sums: expected values [m, v] and a derivative from 0 to 2");
  p.values = dense_floats(values, a);
  p.width = values.size(1);
  p.derivative = derivative;
  return std::get<1>(solve<Device>(p, a, true));
}

}  // namespace dgm::pairs
