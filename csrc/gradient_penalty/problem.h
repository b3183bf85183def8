// The gradient penalty's own arithmetic, on one contiguous float32 row for each sample.
#pragma once

#include <cmath>

#include "common/isa.h"
#include "common/numbers.h"

namespace dgm::penalty {

// result = amount · first + (1 − amount) · second. Without `second` it is the penalty's backward.
struct Mix {
  int64_t rows, width;
  const float *first, *second, *amounts;
  float* result;
};

struct Norms {
  int64_t rows, width;
  const float* gradients;
  float target;
  bool one_sided;
  float* penalties;  // (‖g‖ − target)²
  float* slopes;     // its gradient is slope · g, and zero at g = 0

  C10_HOST_DEVICE void finish(int64_t row, double square) const {
    const double norm = sqrt(square), excess = one_sided && norm < target ? 0 : norm - target;
    penalties[row] = excess * excess;
    slopes[row] = norm == 0 ? 0 : 2 * excess / norm;
  }
};

}  // namespace dgm::penalty

namespace dgm {
DGM_DECLARE_CPU_KERNEL(void mix_samples(const penalty::Mix&, Range rows))
DGM_DECLARE_CPU_KERNEL(void penalise_norms(const penalty::Norms&, Range rows))
}  // namespace dgm
