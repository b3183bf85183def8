// A linear layer in 16-bit integers, of which AVX2 multiplies twice as many as of float32.
// Each row of either factor is scaled to a norm of 2¹⁵ − 1, so by Cauchy-Schwarz no value
// overflows 16 bits, and no sum of products 32.
#pragma once

#include "common/isa.h"
#include "common/numbers.h"

namespace dgm::int16 {

constexpr int64_t kPanel = 16;
constexpr float kNorm = 32767;

struct Rounding {
  int64_t width;
  const float* values;  // [rows, width]
  int16_t* integers;    // [rows, round_up(width, kPanel)], padded with zeros
  float* scales;        // a row is about its integers times its scale
};

struct Product {
  int64_t rows, outputs, pairs;
  const int16_t* left;   // [rows, pairs, 2]
  const int16_t* right;  // [panels, pairs, kPanel, 2]
  const float *row_scales, *output_scales;
  const float* bias;  // optional
  float* result;      // [rows, outputs]
};

}  // namespace dgm::int16

namespace dgm {
DGM_DECLARE_CPU_KERNEL(void round_rows(const int16::Rounding&, Range rows))
DGM_DECLARE_CPU_KERNEL(void multiply_panels(const int16::Product&, Range panels))
}  // namespace dgm
