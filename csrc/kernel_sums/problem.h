// Sums of a kernel over all pairs of points, a tile at a time: the MMD with its gradient, and
// Σ_j k(a_i, b_j) values_j.
#pragma once

#include "common/isa.h"
#include "common/numbers.h"

namespace dgm::pairs {

enum class Kind { gaussian, rational_quadratic, inverse_multiquadric, energy, polynomial };

constexpr int kMaxBandwidths = 32;

struct Problem {
  Kind kind;
  const float* bandwidths;
  int64_t bandwidth_count;
  const float *a, *b;  // [a_count, dimensions] and [b_count, dimensions]; the same for the MMD
  int64_t a_count, b_count, dimensions;
  bool leave_out_self;  // skip the pairs (i, i)
  int derivative;       // which derivative of the kernel weighs the rows; 1 for the MMD's gradient

  // Kernel sums only.
  const float* values;  // [b_count, width]
  int64_t width;        // of the result: for the MMD, `dimensions`

  // The MMD only. Points before `split` are x. The MMD is Σ weight[class i][class j] · k(i, j).
  int64_t split;
  double weight[2][2];
  bool gradient_of[2];

  float* result;   // [slices, a_count, width], zeroed
  double* totals;  // the MMD's partial sums, zeroed
  int64_t slices;  // on a GPU, the columns are shared among this many blocks

  C10_HOST_DEVICE constexpr bool is_mmd() const { return split > 0; }
  C10_HOST_DEVICE constexpr bool on_distances() const { return kind != Kind::polynomial; }
};

constexpr void set_mmd_weights(Problem& p) {
  const double n = p.split, m = p.a_count - p.split, self = p.leave_out_self;
  p.weight[0][0] = 1 / (n * (n - self));
  p.weight[1][1] = 1 / (m * (m - self));
  p.weight[0][1] = p.weight[1][0] = -1 / (n * m);
}

// The CPU's working copy of a block of points.
struct Block {
  int64_t first, count;
  const float* original;
  int64_t column_stride;
  float* rows;     // centred, [count, stride]
  float* columns;  // the same transposed, [dimensions, column_stride]
  float* norms;    // squared
  float* sums;  // the block's part of the result, [count, stride]; of `values` for a column block
  float* weight_sums;  // the gradient is sums + weight_sums · rows
};

constexpr int64_t kBlock = 96, kTileStride = padded_stride(kBlock);
constexpr int64_t kCpuScratch = (2 * kBlock + 16) * kTileStride;

// With few dimensions, differences cost no more than the expansion |a|² + |b|² − 2 a·b.
constexpr bool uses_differences(const Problem& p) { return p.on_distances() && p.dimensions <= 6; }

}  // namespace dgm::pairs

namespace dgm {
DGM_DECLARE_CPU_KERNEL(void pack_points(const pairs::Problem&, const float* centre,
                                        const pairs::Block&))
// Adds one tile to the blocks' sums, and returns its part of the MMD.
DGM_DECLARE_CPU_KERNEL(double add_tile(const pairs::Problem&, const pairs::Block& a,
                                       const pairs::Block& b, float* scratch))
}  // namespace dgm
