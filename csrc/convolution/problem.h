// A stride 1, zero-padded convolution of channels-last float32 images, by Winograd's method.
// A 4×4 output tile takes 36 products, not 144, with 3×3 taps; and 25, not 64, with 2×2 taps.
#pragma once

#include "common/isa.h"
#include "common/numbers.h"

namespace dgm::conv {

// The first three have 3×3 taps. With resampling, one interpolation point of six drops out.
enum class Scheme { plain, upsample_input, sum_pool_output, two_taps };
enum class Activation { none, relu, glu };

constexpr int64_t kPanel = 16, kGroup = 2 * kPanel;

// A transformed filter is [groups, points, 2 panels, inputs, kPanel]. A group holds 32 adjacent
// output channels or, when gated, 16 values and their 16 gates.
struct FilterShape {
  int64_t inputs, outputs, points;
  bool gated;

  constexpr int64_t results() const { return gated ? outputs / 2 : outputs; }
  constexpr int64_t groups() const { return ceil_div(results(), gated ? kPanel : kGroup); }
  constexpr int64_t point_size() const { return inputs * kGroup; }
  constexpr int64_t group_size() const { return points * point_size(); }

  constexpr Range channels(int64_t group, int64_t panel) const {
    const int64_t first = gated ? group * kPanel : group * kGroup + panel * kPanel;
    const int64_t offset = gated ? panel * results() : 0;
    return {offset + first, offset + smaller(first + kPanel, results())};
  }
};

constexpr int64_t point_count(Scheme scheme) { return scheme == Scheme::plain ? 36 : 25; }

// [outputs, inputs, taps, taps]
struct Weights {
  float* data;
  int64_t output_stride, input_stride, row_stride, column_stride;

  // Those of the input's gradient: channels swapped, taps reversed.
  constexpr Weights transposed(int64_t taps) const {
    return {data + (taps - 1) * (row_stride + column_stride), input_stride, output_stride,
            -row_stride, -column_stride};
  }
};

// Every `step`th row and column of a tensor that goes on for `floats_left` floats after `data`.
struct Images {
  float* data;
  int64_t batch, height, width, channels, floats_left, step = 1;

  constexpr int64_t column_stride() const { return step * channels; }
  constexpr int64_t row_stride() const { return step * width * column_stride(); }
};

// How many rows and columns of zeros precede the image.
struct Margin {
  int64_t top, left;
};

struct Problem {
  Images input, output;  // for the filter's gradient, `output` holds the output's gradient
  FilterShape shape;
  float* filter;  // for the filter's gradient, one for each slice
  // If given, each group is packed from these just before its use, or unpacked into them just
  // after. The filter then holds one group, in each thread's scratch.
  Weights streamed{};
  const float* bias = nullptr;
  const float* skip = nullptr;  // added before a ReLU, or after a gate
  Scheme scheme;
  Margin margin{1, 1};
  Activation activation = Activation::none;

  // Work item i takes tile slice i % slices and channel split i / slices.
  int64_t tiles_down, tiles_across, block_tiles, slices, splits;

  constexpr int64_t tiles() const { return input.batch * tiles_down * tiles_across; }
  // Padded, so that the points of one tile do not share a cache set.
  constexpr int64_t padded_inputs() const { return round_up(shape.inputs, kPanel); }
  constexpr int64_t input_point_stride() const { return block_tiles * padded_inputs() + kPanel; }
  constexpr int64_t output_point_stride() const { return block_tiles * kGroup + kPanel; }
  constexpr int64_t points_size() const {
    return shape.points * (input_point_stride() + output_point_stride());
  }
  constexpr int64_t scratch_size() const {
    return points_size() + (streamed.data ? shape.group_size() : 0);
  }
  constexpr float* filter_of(int64_t group, int64_t slice = 0) const {
    return streamed.data ? filter : filter + (slice * shape.groups() + group) * shape.group_size();
  }
};

}  // namespace dgm::conv

namespace dgm {
DGM_DECLARE_CPU_KERNEL(void convolve(const conv::Problem&, Range items, float* scratch))
DGM_DECLARE_CPU_KERNEL(void correlate(const conv::Problem&, Range items, float* scratch))
DGM_DECLARE_CPU_KERNEL(void pack_filter(const conv::Problem&, conv::Weights, Range groups))
DGM_DECLARE_CPU_KERNEL(void unpack_gradient(const conv::Problem&, conv::Weights, Range groups))
}  // namespace dgm
