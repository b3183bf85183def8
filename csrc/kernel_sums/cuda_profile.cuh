// Evaluating the kernel at one pair of points, on a GPU.
#pragma once

#include <cmath>

#include "common/cuda_launch.cuh"
#include "kernel_sums/problem.h"

namespace dgm::pairs {

#define DGM_INLINE __device__ __forceinline__
DGM_INLINE float exponential(float x) { return __expf(x); }
DGM_INLINE float square_root(float x) { return sqrtf(x); }
#include "kernel_sums/profile.h"

// Fills `rates`, in shared memory. A barrier must follow.
DGM_INLINE void load_rates(const Problem& p, float (&rates)[kMaxBandwidths]) {
  static_assert(kMaxBandwidths <= 32, "a block may have only one warp");
  if (threadIdx.x < p.bandwidth_count) {
    rates[threadIdx.x] = 1 / (p.bandwidths[threadIdx.x] * p.bandwidths[threadIdx.x]);
  }
}

struct Evaluation {
  float value, weight;  // the kernel, and the derivative of it that the problem asks for
};

template <Kind kKind>
DGM_INLINE Evaluation evaluate(const Problem& p, const float* rates, float t) {
  const Profile<float> k = profile<kKind>(t, rates, p.bandwidth_count, p.dimensions);
  return {k.order[0], p.derivative == 0 ? k.order[0] : p.derivative == 1 ? k.order[1] : k.order[2]};
}

// In the MMD's gradient a pair counts in both orders, and a squared distance brings another 2.
C10_HOST_DEVICE constexpr float chain_factor(Kind kind) { return kind == Kind::polynomial ? 2 : 4; }

}  // namespace dgm::pairs
