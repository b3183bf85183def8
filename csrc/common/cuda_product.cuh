// Matrix products by cuBLAS, on row-major float32 matrices.
#pragma once

#include <functional>
#include <stdexcept>
#include <string>

#include "common/cuda_launch.cuh"
#include "common/numbers.h"

// As in cublas_api.h. These resolve to the cuBLAS that torch loads, so the build needs neither
// its headers nor a matching version. The tests' host shim has its own product.
extern "C" {
int cublasSetMathMode(void* handle, int mode);
int cublasSgemmStridedBatched(void* handle, int transpose_a, int transpose_b, int m, int n, int k,
                              const float* alpha, const float* a, int lda, long long stride_a,
                              const float* b, int ldb, long long stride_b, const float* beta,
                              float* c, int ldc, long long stride_c, int batch);
}

namespace dgm {

inline void check_cublas(int status) {
  if (status != 0) throw std::runtime_error("cuBLAS failed with status " + std::to_string(status));
}

// Where a sequence of kernels and products runs.
struct Queue {
  cudaStream_t stream;
  void* cublas;                                  // a handle on that stream
  std::function<void*(int64_t bytes)> allocate;  // uninitialised, and kept until the sequence ends

  template <typename T = float>
  T* scratch(int64_t count) const {
    return static_cast<T*>(allocate(count * sizeof(T)));
  }
};

// A row length that keeps every row aligned to 16 bytes, for cuBLAS's wide loads.
constexpr int64_t aligned_stride(int64_t floats) { return round_up(floats, 4); }

// A batch stride of zero repeats one matrix.
struct Matrices {
  const float* data;
  int64_t row_stride, batch_stride = 0;
  bool is_transposed = false;

  Matrices transposed() const { return {data, row_stride, batch_stride, !is_transposed}; }
};

struct ProductShape {
  int64_t rows, columns, depth, batch = 1;
};

// c = a · b, or with kAdd, c += a · b.
template <bool kAdd>
void product(const Queue& queue, Matrices a, Matrices b, Matrices c, ProductShape shape) {
  const auto narrow = [](int64_t size) {
    if (size > INT32_MAX) throw std::runtime_error("a matrix is too large for cuBLAS");
    return int(size);
  };
  const float alpha = 1, beta = kAdd;
  // cuBLAS is column-major, so it computes cᵀ = bᵀ · aᵀ.
  check_cublas(cublasSgemmStridedBatched(
      queue.cublas, b.is_transposed, a.is_transposed, narrow(shape.columns), narrow(shape.rows),
      narrow(shape.depth), &alpha, b.data, narrow(b.row_stride), b.batch_stride, a.data,
      narrow(a.row_stride), a.batch_stride, &beta, const_cast<float*>(c.data), narrow(c.row_stride),
      c.batch_stride, narrow(shape.batch)));
}

}  // namespace dgm
