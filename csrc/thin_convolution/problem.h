// A convolution from a few channels, such as RGB, to many, on channels-last float32 images.
// Vectors along so few channels would be mostly empty, so each patch becomes a matrix row (im2col).
#pragma once

#include "common/isa.h"
#include "common/numbers.h"

namespace dgm::thin {

// A contiguous [batch, height, width, channels].
struct Images {
  float* data;
  int64_t height, width, channels;

  constexpr int64_t row_size() const { return width * channels; }
  constexpr float* row(int64_t index) const { return data + index * row_size(); }
};

struct Problem {
  Images thin, wide;  // the convolution's input and output, or their gradients
  int64_t taps, stride, padding;
  const float* matrix = nullptr;  // the weights, with rows padded to whole vectors
  const float* bias = nullptr;

  constexpr int64_t run() const { return taps * thin.channels; }  // one row of a patch
  constexpr int64_t patch_size() const { return taps * run(); }
  constexpr int64_t patch_stride() const { return round_up(patch_size(), 16); }
  constexpr int64_t wide_stride() const { return round_up(wide.channels, 16); }
  constexpr int64_t matrix_size() const { return patch_size() * wide_stride(); }

  // Each of the first two has a spare vector, since runs are moved in whole vectors.
  constexpr int64_t line_size() const {
    return round_up((thin.width + 2 * padding) * thin.channels, 16) + 16;
  }
  constexpr int64_t patches_size() const { return wide.width * patch_stride() + 16; }
  constexpr int64_t scratch_size() const {
    return taps * line_size() + patches_size() + wide.width * wide_stride() + matrix_size();
  }
};

}  // namespace dgm::thin

namespace dgm {
// The convolution, for some wide rows. The matrix is [patch, wide channels].
DGM_DECLARE_CPU_KERNEL(void widen(const thin::Problem&, Range rows, float* scratch))
// Its transpose, for some thin rows. The matrix is [wide channels, patch].
DGM_DECLARE_CPU_KERNEL(void narrow(const thin::Problem&, Range rows, float* scratch))
// Adds some wide rows' share of the weights' gradient to sums[patch, wide channels].
DGM_DECLARE_CPU_KERNEL(void sum_patches(const thin::Problem&, Range rows, float* scratch,
                                        float* sums))
}  // namespace dgm
