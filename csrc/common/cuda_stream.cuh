// Running on a tensor's device and on torch's current stream there.
#pragma once

#include <cuda_runtime.h>
#include <torch/csrc/stable/accelerator.h>

#include "common/tensors.h"

namespace dgm {

template <typename Launch>
void on_current_stream(const Tensor& tensor, const Launch& launch) {
  const torch::stable::accelerator::DeviceGuard guard(tensor.get_device_index());
  void* stream = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(tensor.get_device_index(), &stream));
  launch(static_cast<cudaStream_t>(stream));
  const cudaError_t error = cudaGetLastError();
  DGM_CHECK(error == cudaSuccess, "a dgm_core kernel did not launch: ", cudaGetErrorString(error));
}

}  // namespace dgm
