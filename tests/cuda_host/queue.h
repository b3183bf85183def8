// A Queue on the host: cuBLAS's product as its manual defines it, and scratch memory in heap
// blocks of exactly the size asked for. They start as NaN, so that reading one early shows.
#pragma once

#include "common/cuda_product.cuh"

// Column-major: C = α op(A) op(B) + β C, where C is not read if β is zero.
extern "C" int cublasSgemmStridedBatched(void*, int transpose_a, int transpose_b, int m, int n,
                                         int k, const float* alpha, const float* a, int lda,
                                         long long stride_a, const float* b, int ldb,
                                         long long stride_b, const float* beta, float* c, int ldc,
                                         long long stride_c, int batch) {
  constexpr int kInvalidValue = 7;
  if (lda < (transpose_a ? k : m) || ldb < (transpose_b ? n : k) || ldc < m) return kInvalidValue;
  if (batch > 1 && stride_c < (long long)ldc * n) return kInvalidValue;  // the results overlap
  for (int item = 0; item < batch; ++item) {
    for (int index = 0; index < m * n; ++index) {
      const int i = index % m, j = index / m;
      float sum = 0;
      for (int l = 0; l < k; ++l) {
        sum += a[item * stride_a + (transpose_a ? l + i * lda : i + l * lda)] *
               b[item * stride_b + (transpose_b ? j + l * ldb : l + j * ldb)];
      }
      float& result = c[item * stride_c + i + j * ldc];
      result = *alpha * sum + (*beta == 0 ? 0 : *beta * result);
    }
  }
  return 0;
}

struct HostQueue : dgm::Queue {
  std::vector<void*> held;
  int64_t bytes = 0;

  HostQueue() : Queue{} {
    allocate = [this](int64_t size) {
      bytes += size;
      return held.emplace_back(std::memset(std::malloc(size), 0xff, size));
    };
  }
  ~HostQueue() {
    for (void* block : held) std::free(block);
  }
};
