// Products of 16×16 matrices of bfloat16 or float16 on tensor cores, which needs sm_80.
//
// A warp holds an 8×8 block as one word a lane: lane 4·g + t has row g, columns 2t and 2t + 1.
#pragma once

#include <type_traits>

#include "common/cuda_launch.cuh"
#include "common/numbers.h"

namespace dgm::mma {

// Both by the block's row, then its column.
struct alignas(16) Matrix {
  uint32_t blocks[2][2];
};
struct Sums {
  float blocks[2][2][2];
};

#if defined(__CUDACC__)  // the tests' host shim has its own
#if __CUDA_ARCH__ >= 800
#define DGM_SM80(...) asm volatile(__VA_ARGS__)
#else
#define DGM_SM80(...) __trap()
#endif

template <typename T>
__device__ __forceinline__ uint32_t round_pair(const float (&pair)[2]) {
  uint32_t word = 0;
  if constexpr (std::is_same_v<T, BFloat16>) {
    DGM_SM80("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(pair[1]), "f"(pair[0]));
  } else {
    DGM_SM80("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(pair[1]), "f"(pair[0]));
  }
  return word;
}

__device__ __forceinline__ uint32_t transpose_block(uint32_t block) {
  DGM_SM80("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(block));
  return block;
}

// The blocks `top` and `bottom` += a · bᵀ, where b is 8×16.
template <typename T>
__device__ __forceinline__ void add_half_product(float (&top)[2], float (&bottom)[2],
                                                 const uint32_t (&a)[2][2],
                                                 const uint32_t (&b)[2]) {
#define DGM_MMA(type)                                                             \
  DGM_SM80("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
           ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
           : "+f"(top[0]), "+f"(top[1]), "+f"(bottom[0]), "+f"(bottom[1])         \
           : "r"(a[0][0]), "r"(a[1][0]), "r"(a[0][1]), "r"(a[1][1]), "r"(b[0]), "r"(b[1]))
  if constexpr (std::is_same_v<T, BFloat16>) {
    DGM_MMA("bf16");
  } else {
    DGM_MMA("f16");
  }
}
#endif

// sums += a · bᵀ
template <typename T>
__device__ __forceinline__ void add_product(Sums& sums, const Matrix a, const Matrix b) {
  add_half_product<T>(sums.blocks[0][0], sums.blocks[1][0], a.blocks, b.blocks[0]);
  add_half_product<T>(sums.blocks[0][1], sums.blocks[1][1], a.blocks, b.blocks[1]);
}

__device__ __forceinline__ Matrix transposed(const Matrix m) {
  return {{{transpose_block(m.blocks[0][0]), transpose_block(m.blocks[1][0])},
           {transpose_block(m.blocks[0][1]), transpose_block(m.blocks[1][1])}}};
}

template <typename T>
__device__ __forceinline__ Matrix rounded(const Sums& s) {
  return {{{round_pair<T>(s.blocks[0][0]), round_pair<T>(s.blocks[0][1])},
           {round_pair<T>(s.blocks[1][0]), round_pair<T>(s.blocks[1][1])}}};
}

// Calls visit(i, j, k) for each of a lane's values, `Sums::blocks[i][j][k]`.
template <typename Visit>
__device__ __forceinline__ void for_each_value(const Visit& visit) {
#pragma unroll
  for (int value = 0; value < 8; ++value) visit(value / 4, value / 2 % 2, value % 2);
}

template <typename T>
__device__ __forceinline__ Sums widened(const Matrix m) {
  Sums s;
  for_each_value([&](int i, int j, int k) {
    s.blocks[i][j][k] = float(T(uint16_t(m.blocks[i][j] >> 16 * k), T::from_bits()));
  });
  return s;
}

// Products allow any order of rows and columns, if it is the same everywhere. In this one, a lane
// has four neighbouring columns, and so can load them at once.
__device__ __forceinline__ int row_of(int i) {
  const int g = threadIdx.x % 32 / 4;
  return 4 * (g / 2) + 2 * i + g % 2;
}

__device__ __forceinline__ int column_of(int j, int k) { return 4 * (threadIdx.x % 4) + 2 * j + k; }

}  // namespace dgm::mma
