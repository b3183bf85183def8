// Schemas and checks of the 16-bit linear layer.
#include <optional>
#include <tuple>

#include "common/tensors.h"
#include "int16_linear/problem.h"

namespace dgm::int16 {
namespace {

namespace stable = torch::stable;

// The integers and the scales of `values` [rows, width].
std::tuple<Tensor, Tensor> int16_rows(Tensor values) {
  DGM_CHECK(values.dim() == 2 && values.size(1) > 0, "int16_rows: expected [rows, width]");
  const int64_t rows = values.size(0), width = values.size(1);
  const Tensor integers =
      stable::new_empty(values, {rows, round_up(width, kPanel)}, ScalarType::Short);
  const Tensor scales = stable::new_empty(values, {rows});
  const Rounding p{width, dense_floats(values, values), static_cast<int16_t*>(integers.data_ptr()),
                   cpu_floats(scales)};
  const auto kernel = DGM_CPU_KERNEL(round_rows);
  stable::parallel_for(0, rows, ceil_div(1 << 14, width),
                       [&](int64_t begin, int64_t end) { kernel(p, {begin, end}); });
  return {integers, scales};
}

// `panels` and `scales` are a weight's `int16_rows`, with the integers laid out as `right`.
Tensor int16_linear(Tensor values, Tensor panels, Tensor scales, std::optional<Tensor> bias) {
  const auto [integers, row_scales] = int16_rows(values);
  const int64_t rows = values.size(0), outputs = scales.numel(), pairs = integers.size(1) / 2;
  DGM_CHECK(panels.scalar_type() == ScalarType::Short && panels.is_contiguous() &&
                has_shape(panels, {ceil_div(outputs, kPanel), pairs, kPanel, 2}) &&
                (!bias || has_shape(*bias, {outputs})),
            "int16_linear: the weight does not fit rows of ", values.size(1), " values");
  const Tensor result = stable::new_empty(values, {rows, outputs});
  const Product p{rows,
                  outputs,
                  pairs,
                  static_cast<const int16_t*>(integers.data_ptr()),
                  static_cast<const int16_t*>(panels.data_ptr()),
                  cpu_floats(row_scales),
                  dense_floats(scales, values),
                  bias ? dense_floats(*bias, values) : nullptr,
                  cpu_floats(result)};
  const auto kernel = DGM_CPU_KERNEL(multiply_panels);
  stable::parallel_for(0, panels.size(0), 1,
                       [&](int64_t begin, int64_t end) { kernel(p, {begin, end}); });
  return result;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(dgm_core, m) {
  m.def("int16_rows(Tensor values) -> (Tensor, Tensor)");
  m.def("int16_linear(Tensor values, Tensor panels, Tensor scales, Tensor? bias) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(dgm_core, CPU, m) {
  m.impl("int16_rows", TORCH_BOX(&int16_rows));
  m.impl("int16_linear", TORCH_BOX(&int16_linear));
}

}  // namespace dgm::int16
