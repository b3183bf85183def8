// A 3×3 convolution to RGB, added to a coarser image that is enlarged on the way.
// Each result is three dot products, along the adjacent pixels of three channels-last rows.
#pragma once

#include "common/isa.h"
#include "common/numbers.h"

namespace dgm::image_head {

constexpr int64_t kColours = 3, kPixels = 4;  // a tile's sums fill twelve registers

struct Problem {
  int64_t height, width, channels;
  const float* input;   // [batch, height, width, channels]
  const float* weight;  // [kColours, 3, 3, channels]
  const float* canvas;  // [batch, height / 2, width / 2, kColours], or null
  float* output;        // [batch, height, width, kColours]
  bool tanh;

  // Three input rows with their padding, and then a row of results.
  constexpr int64_t line_size() const { return (round_up(width, kPixels) + 2) * channels; }
  constexpr int64_t scratch_size() const {
    return 3 * line_size() + round_up(width, kPixels) * kColours;
  }
};

}  // namespace dgm::image_head

namespace dgm {
DGM_DECLARE_CPU_KERNEL(void draw_rows(const image_head::Problem&, Range rows, float* scratch))
}  // namespace dgm
