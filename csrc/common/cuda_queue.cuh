// Running kernels and cuBLAS products on torch's current stream, with torch's memory.
#pragma once

#include <vector>

#include "common/cuda_product.cuh"
#include "common/cuda_stream.cuh"

namespace dgm {

template <typename Launch>
void on_current_queue(const Tensor& like, const Launch& launch) {
  on_current_stream(like, [&](cudaStream_t stream) {
    // torch's own products follow a process-wide TF32 switch. Its handle belongs to this thread,
    // and it sets the mode again whenever it fetches the handle, so this affects nothing else.
    constexpr int kDefaultMath = 0;
    void* cublas = nullptr;
    TORCH_ERROR_CODE_CHECK(torch_get_current_cuda_blas_handle(&cublas));
    check_cublas(cublasSetMathMode(cublas, kDefaultMath));
    std::vector<Tensor> held;
    const auto allocate = [&](int64_t bytes) {
      return held.emplace_back(new_scratch(like, ceil_div(bytes, sizeof(float)))).data_ptr();
    };
    launch(Queue{stream, cublas, allocate});
  });
}

}  // namespace dgm
