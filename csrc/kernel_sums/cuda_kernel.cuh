// The CUDA kernels around the products of cuda_tiled.cuh.
//
// A squared distance is |a|² + |b|² − 2 a·b of centred points. For a close pair that loses too many
// digits, and so would the product that gives its gradient, so both come from differences instead.
#pragma once

#include "common/cuda_reduce.cuh"
#include "kernel_sums/cuda_profile.cuh"

namespace dgm::pairs::tiled {

constexpr int kThreads = 128;
constexpr int kCentrePoints = 15;
constexpr float kClose = 1.f / 128;  // a pair is close under this share of |a|² + |b|²

// A working copy of points.
struct Points {
  int64_t stride;
  float* rows;   // centred, then a 1, so that a product with weights also gives the weights' sum
  float* norms;  // squared
  // Only for the MMD's gradient:
  float* sums;     // Σ weight · row, shaped as `rows`
  int* has_close;  // whether a tile may hold a close pair of this point
};

// Holds dot products, and then weights. For the MMD, a weight of −0 marks a close pair.
struct Tile {
  Range rows, columns;
  float* data;
  int64_t row_stride, column_stride = 1;
  bool keeps_weights = true;
  float scale = 1;   // of the weights
  double share = 0;  // of each kernel value in the MMD

  C10_HOST_DEVICE int64_t height() const { return rows.end - rows.begin; }
  C10_HOST_DEVICE int64_t width() const { return columns.end - columns.begin; }

  Tile transposed() const {
    return {columns, rows, data, column_stride, row_stride, keeps_weights, scale, share};
  }
};

// In each dimension, the median of a few evenly spaced points, which an outlier cannot move.
__global__ void __launch_bounds__(kThreads) centre_kernel(const Problem p, float* centre) {
  const int64_t k = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (k >= p.dimensions) return;
  float values[kCentrePoints], median = 0;
#pragma unroll
  for (int i = 0; i < kCentrePoints; ++i) {
    values[i] = p.b[i * p.b_count / kCentrePoints * p.dimensions + k];
  }
  int best = -1;
#pragma unroll
  for (const float value : values) {
    int below = 0;
#pragma unroll
    for (const float other : values) below += other < value;
    if (below > best && below <= kCentrePoints / 2) best = below, median = value;
  }
  centre[k] = median;
}

// A block copies one point. `centre` may be null.
__global__ void __launch_bounds__(kThreads)
    copy_kernel(const float* given, int64_t dimensions, const float* centre, const Points points) {
  const int64_t i = blockIdx.x;
  float norm = 0;
  for (int64_t k = threadIdx.x; k < dimensions; k += blockDim.x) {
    const float value = given[i * dimensions + k] - (centre ? centre[k] : 0.f);
    points.rows[i * points.stride + k] = value;
    norm += value * value;
  }
  for (int64_t k = threadIdx.x; points.sums && k <= dimensions; k += blockDim.x) {
    points.sums[i * points.stride + k] = 0;
  }
  norm = block_sum(norm);
  if (threadIdx.x > 0) return;
  points.rows[i * points.stride + dimensions] = 1;
  points.norms[i] = norm;
  if (points.has_close) points.has_close[i] = 0;
}

// The whole warp calls visit(lane) for each lane that is `chosen`, in order.
template <typename Visit>
DGM_INLINE void for_each_lane(bool chosen, const Visit& visit) {
  for (unsigned lanes = __ballot_sync(~0u, chosen); lanes; lanes &= lanes - 1) {
    visit(__ffs(lanes) - 1);
  }
}

// |a_i − b_j|², by a whole warp.
DGM_INLINE float squared_distance(const Problem& p, int64_t i, int64_t j) {
  float sum = 0;
  for (int64_t k = threadIdx.x % 32; k < p.dimensions; k += 32) {
    const float gap = p.a[i * p.dimensions + k] - p.b[j * p.dimensions + k];
    sum += gap * gap;
  }
  return warp_sum(sum);
}

// A block turns one row of dot products into weights, and adds the row's part of the MMD.
template <Kind kKind>
__global__ void __launch_bounds__(kThreads)
    weigh_kernel(const Problem p, const Points a, const Points b, const Tile tile) {
  __shared__ float rates[kMaxBandwidths];
  load_rates(p, rates);
  __syncthreads();
  const int64_t i = tile.rows.begin + blockIdx.x;
  const int own_lane = threadIdx.x % 32, width = tile.width();
  const float a_norm = a.norms[i];
  float* const row = tile.data + blockIdx.x * tile.row_stride;
  float total = 0;
  for (int column = threadIdx.x; column - own_lane < width; column += blockDim.x) {
    const int64_t j = tile.columns.begin + column;
    const bool inside = column < width, counts = inside && !(p.leave_out_self && i == j);
    float t = counts ? row[column] : 0.f;
    bool close = false;
    if constexpr (kKind != Kind::polynomial) {
      const float norms = counts ? a_norm + b.norms[j] : 0.f;
      t = norms - 2 * t;
      close = !(t >= kClose * norms);  // also where the norms overflow
      for_each_lane(close, [&](int lane) {
        const float exact = squared_distance(p, i, j - own_lane + lane);
        if (lane == own_lane) t = exact;
      });
    }
    const auto [value, weight] = evaluate<kKind>(p, rates, t);
    if (counts) total += value;
    if (!inside || !tile.keeps_weights) continue;
    const bool marked = close && p.is_mmd();
    const float scaled = tile.scale * weight;
    row[column] = marked ? -0.f : counts && scaled != 0 ? scaled : 0.f;
    if (marked && i != j) {
      atomicOr(a.has_close + i, 1);
      atomicOr(b.has_close + j, 1);
    }
  }
  if (!p.is_mmd()) return;
  total = block_sum(total);
  if (threadIdx.x == 0) p.totals[i] += tile.share * total;
}

// A block of one warp adds weight · (a_i − a_j) to the gradient, for one row's marked pairs.
template <Kind kKind>
__global__ void __launch_bounds__(32)
    close_pairs_kernel(const Problem p, int* has_close, const Tile tile) {
  __shared__ float rates[kMaxBandwidths];
  const int64_t i = tile.rows.begin + blockIdx.x;
  if (!has_close[i]) return;
  load_rates(p, rates);
  __syncthreads();
  if (threadIdx.x == 0) has_close[i] = 0;
  const float* const row = tile.data + blockIdx.x * tile.row_stride;
  for (int64_t left = 0; left < tile.width(); left += 32) {
    const int64_t column = left + threadIdx.x;
    const float entry = column < tile.width() ? row[column * tile.column_stride] : 0.f;
    for_each_lane(entry == 0 && std::signbit(entry), [&](int lane) {
      const int64_t j = tile.columns.begin + left + lane;
      const float weight = tile.scale * evaluate<kKind>(p, rates, squared_distance(p, i, j)).weight;
      for (int64_t k = threadIdx.x; k < p.dimensions; k += 32) {
        p.result[i * p.width + k] += weight * (p.a[i * p.width + k] - p.a[j * p.width + k]);
      }
    });
  }
}

// A block adds Σ weight · (a_i − a_j), or Σ weight · a_j, to one point's gradient.
__global__ void __launch_bounds__(kThreads) gradient_kernel(const Problem p, const Points points) {
  const int64_t i = blockIdx.x;
  const float *sums = points.sums + i * points.stride, *own = points.rows + i * points.stride;
  for (int64_t k = threadIdx.x; k < p.dimensions; k += blockDim.x) {
    p.result[i * p.width + k] += p.on_distances() ? sums[p.dimensions] * own[k] - sums[k] : sums[k];
  }
}

}  // namespace dgm::pairs::tiled
