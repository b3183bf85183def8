// Kernel sums on a GPU, in few dimensions. A block owns 64 rows and walks its share of the columns,
// with each thread holding 4×4 pairs. Distances come from differences, so they keep their accuracy
// anywhere. There are no atomics: results repeat exactly.
#pragma once

#include "common/cuda_reduce.cuh"
#include "kernel_sums/cuda_profile.cuh"

namespace dgm::pairs::direct {

constexpr int kTile = 64, kChunk = 16, kThreads = 256, kEach = 4;

// The points must fit one chunk. With more dimensions, cuBLAS takes fewer instructions.
constexpr bool takes(const Problem& p) { return p.dimensions <= kChunk; }

struct Shared {
  float a[kChunk][kTile + 1], b[kChunk][kTile + 1], weights[kTile][kTile + 1];
  float rates[kMaxBandwidths];
};

// target[k][i] = source[first + i][k0 + k], and zero outside it.
DGM_INLINE void load_chunk(float (&target)[kChunk][kTile + 1], const float* source, int64_t count,
                           int64_t width, int64_t first, int64_t k0) {
  const int k = threadIdx.x % kChunk;
  for (int i = threadIdx.x / kChunk; i < kTile; i += kThreads / kChunk) {
    target[k][i] = first + i < count && k0 + k < width ? source[(first + i) * width + k0 + k] : 0.f;
  }
}

// Fills shared.weights, and returns this thread's part of the MMD.
template <Kind kKind>
DGM_INLINE double weigh_tile(const Problem& p, Shared& shared, int64_t top, int64_t left) {
  const int row = threadIdx.x / 16, column = threadIdx.x % 16;
  float t[kEach][kEach] = {};
  __syncthreads();
  load_chunk(shared.a, p.a, p.a_count, p.dimensions, top, 0);
  load_chunk(shared.b, p.b, p.b_count, p.dimensions, left, 0);
  __syncthreads();
  for (int k = 0; k < p.dimensions; ++k) {
#pragma unroll
    for (int n = 0; n < kEach * kEach; ++n) {
      const float a = shared.a[k][row + n / kEach * 16], b = shared.b[k][column + n % kEach * 16];
      t[n / kEach][n % kEach] += kKind == Kind::polynomial ? a * b : (a - b) * (a - b);
    }
  }
  double total = 0;
#pragma unroll
  for (int n = 0; n < kEach * kEach; ++n) {
    const int i = row + n / kEach * 16, j = column + n % kEach * 16;
    const bool counts =
        top + i < p.a_count && left + j < p.b_count && !(p.leave_out_self && top + i == left + j);
    auto [value, weight] = evaluate<kKind>(p, shared.rates, t[n / kEach][n % kEach]);
    if (p.is_mmd() && counts) {
      const bool a_class = top + i >= p.split, b_class = left + j >= p.split;
      const double share = a_class != b_class ? p.weight[0][1]
                           : a_class          ? p.weight[1][1]
                                              : p.weight[0][0];
      total += share * value;
      weight *= float(share) * chain_factor(kKind);
    }
    shared.weights[i][j] = counts ? weight : 0.f;
  }
  return total;
}

// result[i] += Σ_j weight · (a_i − b_j), or · b_j, or · values_j. A thread has 4 rows of a column.
DGM_INLINE void add_rows(const Problem& p, Shared& shared, int64_t top, int64_t left,
                         float* result) {
  const int row = threadIdx.x / kChunk, k = threadIdx.x % kChunk;
  const bool on_differences = p.is_mmd() && p.on_distances();
  for (int64_t k0 = 0; k0 < p.width; k0 += kChunk) {
    __syncthreads();
    load_chunk(shared.b, p.is_mmd() ? p.b : p.values, p.b_count, p.width, left, k0);
    __syncthreads();
    float own[kEach], sums[kEach] = {};
#pragma unroll
    for (int n = 0; n < kEach; ++n) own[n] = on_differences ? shared.a[k][row + n * 16] : 0.f;
#pragma unroll 8
    for (int j = 0; j < kTile; ++j) {
#pragma unroll
      for (int n = 0; n < kEach; ++n)
        sums[n] += shared.weights[row + n * 16][j] * (shared.b[k][j] - own[n]);
    }
#pragma unroll
    for (int n = 0; n < kEach; ++n) {
      const int64_t i = top + row + n * 16;
      const bool wanted = !p.is_mmd() || (i < p.split ? p.gradient_of[0] : p.gradient_of[1]);
      if (i < p.a_count && k0 + k < p.width && wanted) {
        result[i * p.width + k0 + k] += on_differences ? -sums[n] : sums[n];
      }
    }
  }
}

template <Kind kKind>
__global__ void __launch_bounds__(kThreads) sums_kernel(const Problem p) {
  __shared__ Shared shared;
  load_rates(p, shared.rates);
  const int64_t slice = blockIdx.x % p.slices, top = blockIdx.x / p.slices * kTile;
  const Range tiles = share_of(ceil_div(p.b_count, kTile), slice, p.slices);
  double total = 0;
  for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
    total += weigh_tile<kKind>(p, shared, top, tile * kTile);
    if (p.result) add_rows(p, shared, top, tile * kTile, p.result + slice * p.a_count * p.width);
  }
  total = block_sum(total);
  if (threadIdx.x == 0) p.totals[blockIdx.x] = total;
}

// Enough blocks to fill a large GPU, while the partial results stay under 64 MiB.
inline int64_t slices(const Problem& p) {
  const int64_t wanted =
      smaller(ceil_div(p.b_count, kTile), ceil_div(512, ceil_div(p.a_count, kTile)));
  return smaller(wanted, ceil_div(1 << 24, p.a_count * p.width));
}

inline int64_t block_count(const Problem& p) { return ceil_div(p.a_count, kTile) * p.slices; }

inline void launch(const Problem& p, cudaStream_t stream) {
  const unsigned blocks = block_count(p);
  DGM_WITH_KIND(p.kind, DGM_LAUNCH(sums_kernel<kKind>, blocks, kThreads, stream, p))
}

}  // namespace dgm::pairs::direct
