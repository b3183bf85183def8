// Sums across a warp and across a block.
#pragma once

#include "common/cuda_launch.cuh"
#include "common/numbers.h"

namespace dgm {

// A block of whole warps, with a thread for each item up to `most`.
constexpr unsigned threads_for(int64_t items, int most) {
  return smaller(round_up(items, 32), most);
}

template <typename T>
__device__ T warp_sum(T value) {
  for (int mask = 16; mask > 0; mask /= 2) value += __shfl_xor_sync(~0u, value, mask);
  return value;
}

__device__ inline float warp_max(float value) {
  for (int mask = 16; mask > 0; mask /= 2) value = fmaxf(value, __shfl_xor_sync(~0u, value, mask));
  return value;
}

// Every thread of a block of whole warps must call this, and every thread gets the sum.
template <typename T>
__device__ T block_sum(T value) {
  __shared__ T by_warp[32];
  value = warp_sum(value);
  __syncthreads();
  if (threadIdx.x % 32 == 0) by_warp[threadIdx.x / 32] = value;
  __syncthreads();
  T total = 0;
  for (unsigned warp = 0; warp < blockDim.x / 32; ++warp) total += by_warp[warp];
  return total;
}

}  // namespace dgm
