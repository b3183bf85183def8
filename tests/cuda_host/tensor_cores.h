// The tensor-core instructions of common/cuda_mma.cuh, as the PTX manual lays out their fragments.
#pragma once

#include <array>

#include "shim.h"

namespace dgm::mma {

// A whole 8×8 block, row by row.
inline std::array<uint16_t, 64> gather(uint32_t own) {
  shim::warp->values[threadIdx.x % warpSize] = own;
  __syncwarp();
  std::array<uint16_t, 64> block;
  for (int n = 0; n < 64; ++n) block[n] = shim::warp->values[n / 2] >> 16 * (n % 2);
  __syncwarp();
  return block;
}

template <typename T>
uint32_t round_pair(const float (&pair)[2]) {
  return T(pair[0]).x | uint32_t(T(pair[1]).x) << 16;
}

inline uint32_t transpose_block(uint32_t own) {
  const auto block = gather(own);
  const int g = threadIdx.x % warpSize / 4, t = threadIdx.x % 4;
  return block[16 * t + g] | uint32_t(block[16 * t + 8 + g]) << 16;
}

template <typename T>
void add_half_product(float (&top)[2], float (&bottom)[2], const uint32_t (&a)[2][2],
                      const uint32_t (&b)[2]) {
  const int g = threadIdx.x % warpSize / 4, t = threadIdx.x % 4;
  const auto value = [](uint16_t bits) { return float(T(bits, T::from_bits())); };
  for (int half = 0; half < 2; ++half) {
    const auto upper = gather(a[0][half]), lower = gather(a[1][half]), right = gather(b[half]);
    for (int n = 0; n < 16; ++n) {
      const float factor = value(right[16 * t + n]);
      top[n / 8] += value(upper[8 * g + n % 8]) * factor;
      bottom[n / 8] += value(lower[8 * g + n % 8]) * factor;
    }
  }
}

}  // namespace dgm::mma
