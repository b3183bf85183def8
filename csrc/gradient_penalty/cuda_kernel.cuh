// The gradient penalty's CUDA kernels.
#pragma once

#include "common/cuda_reduce.cuh"
#include "gradient_penalty/problem.h"

namespace dgm::penalty::gpu {

constexpr int kThreads = 256, kSpan = 8 * kThreads, kMaxBlocks = 1 << 16;

// A block takes one span of one row at a time.
__global__ void __launch_bounds__(kThreads) mix_kernel(const Mix p) {
  const int64_t spans = ceil_div(p.width, kSpan);
  for (int64_t item = blockIdx.x; item < p.rows * spans; item += gridDim.x) {
    const int64_t row = item / spans, start = row * p.width + item % spans * kSpan;
    const int64_t end = smaller(start + kSpan, (row + 1) * p.width);
    const float amount = p.amounts[row];
    for (int64_t i = start + threadIdx.x; i < end; i += kThreads) {
      p.result[i] = amount * p.first[i] + (p.second ? (1 - amount) * p.second[i] : 0.f);
    }
  }
}

__global__ void __launch_bounds__(kThreads) norms_kernel(const Norms p) {
  for (int64_t row = blockIdx.x; row < p.rows; row += gridDim.x) {
    const float* gradient = p.gradients + row * p.width;
    float square = 0;
    for (int64_t i = threadIdx.x; i < p.width; i += kThreads) square += gradient[i] * gradient[i];
    square = block_sum(square);
    if (threadIdx.x == 0) p.finish(row, square);
  }
}

inline void launch(const Mix& p, cudaStream_t stream) {
  const unsigned blocks = smaller(p.rows * ceil_div(p.width, kSpan), kMaxBlocks);
  DGM_LAUNCH(mix_kernel, blocks, kThreads, stream, p);
}

inline void launch(const Norms& p, cudaStream_t stream) {
  const unsigned blocks = smaller(p.rows, kMaxBlocks);
  DGM_LAUNCH(norms_kernel, blocks, kThreads, stream, p);
}

}  // namespace dgm::penalty::gpu
