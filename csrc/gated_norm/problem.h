// Training-mode batch norm followed by a GLU gate, on channels-last float32 rows.
// Each direction is two passes: sums over all rows, then one result a row.
#pragma once

#include "common/isa.h"
#include "common/numbers.h"

namespace dgm::gated_norm {

struct Problem {
  int64_t rows, half;  // a row has `half` values and then their gates
  const float* input;
  const float* output_gradient;  // null in the forward direction
  float* result;                 // the output, or the input's gradient
  // By channel. With d = x − centre, the norm is scale·d + shift. With g its gradient, the
  // input's gradient is scale·g + slope·d + offset.
  const float *centre, *scale, *shift, *slope, *offset;
};

}  // namespace dgm::gated_norm

namespace dgm {
// Adds Σ d and Σ d², or Σ g and Σ g·d, to sums[2][channels].
DGM_DECLARE_CPU_KERNEL(void gated_norm_sums(const gated_norm::Problem&, Range rows, double* sums))
DGM_DECLARE_CPU_KERNEL(void gated_norm_apply(const gated_norm::Problem&, Range rows))
}  // namespace dgm
