// What the operators' entry points share. Only LibTorch's stable ABI is used, so one build
// loads on every torch from 2.11.
#pragma once

#include <sys/mman.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <array>

#include "common/numbers.h"

#define DGM_CHECK STD_TORCH_CHECK

namespace dgm {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;

inline Dtype dtype_of(const Tensor& tensor) {
  const ScalarType type = tensor.scalar_type();
  if (type == ScalarType::BFloat16) return Dtype::bfloat16;
  if (type == ScalarType::Half) return Dtype::float16;
  DGM_CHECK(type == ScalarType::Float, "the fused kernels take float32, bfloat16 or float16");
  return Dtype::float32;
}

template <size_t N>
bool has_shape(const Tensor& tensor, const int64_t (&shape)[N]) {
  return tensor.sizes().equals({shape, N});
}

inline bool on_same_device(const Tensor& a, const Tensor& b) { return a.device() == b.device(); }

// First touching a large new tensor costs more in 4 KiB page faults than a kernel's arithmetic.
inline void prefer_huge_pages([[maybe_unused]] const Tensor& tensor) {
#if defined(MADV_HUGEPAGE)
  constexpr int64_t kHugePage = 2 << 20;
  const int64_t start = reinterpret_cast<intptr_t>(tensor.data_ptr());
  const int64_t first = round_up(start, kHugePage);
  const int64_t pages =
      (start + tensor.numel() * int64_t(tensor.element_size()) - first) / kHugePage;
  if (pages > 0 && tensor.is_cpu()) {
    madvise(reinterpret_cast<void*>(first), pages * kHugePage, MADV_HUGEPAGE);  // only a hint
  }
#endif
}

// An uninitialised [B, C, H, W] tensor with the dtype and device of `like`.
inline Tensor new_images(const Tensor& like, std::array<int64_t, 4> shape, bool channels_last) {
  if (channels_last) shape = {shape[0], shape[2], shape[3], shape[1]};
  const Tensor images = torch::stable::new_empty(like, {shape.data(), shape.size()});
  prefer_huge_pages(images);
  if (!channels_last) return images;
  return torch::stable::transpose(torch::stable::transpose(images, 1, 3), 2, 3);
}

inline float* cpu_floats(const Tensor& tensor) {
  DGM_CHECK(tensor.is_cpu() && tensor.scalar_type() == ScalarType::Float,
            "this fused kernel takes float32 tensors on the CPU");
  return static_cast<float*>(tensor.data_ptr());
}

// The data of a float32 tensor on the device of `like`, replacing it by a copy unless contiguous.
inline float* dense_floats(Tensor& tensor, const Tensor& like) {
  DGM_CHECK(tensor.scalar_type() == ScalarType::Float && on_same_device(tensor, like),
            "this fused kernel takes float32 tensors on one device");
  tensor = torch::stable::contiguous(tensor);
  return static_cast<float*>(tensor.data_ptr());
}

inline Tensor new_scratch(const Tensor& like, int64_t floats) {
  const Tensor scratch = torch::stable::new_empty(like, {floats}, ScalarType::Float);
  prefer_huge_pages(scratch);
  return scratch;
}

inline Tensor sum_over(const Tensor& tensor, const int64_t axis) {
  if (tensor.size(axis) == 1) return torch::stable::squeeze(tensor, axis);
  return torch::stable::sum(tensor, torch::headeronly::IntHeaderOnlyArrayRef(axis));
}

// [B, C, H, W] as a contiguous [B, H, W, C]: a copy only if it is not channels-last.
inline Tensor pixel_rows(const Tensor& images) {
  DGM_CHECK(images.dim() == 4 && images.size(1) > 0, "images must be [B, C, H, W]");
  return torch::stable::contiguous(
      torch::stable::transpose(torch::stable::transpose(images, 2, 3), 1, 3));
}

inline int64_t thread_count() { return torch::stable::get_num_threads(); }

template <typename Work>
void for_each_in_parallel(int64_t count, const Work& work) {
  torch::stable::parallel_for(0, count, 1, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) work(index);
  });
}

// Calls work(items, scratch) on torch's threads. Each call has its own aligned floats.
template <typename Work>
void parallel_with_scratch(const Tensor& like, int64_t items, int64_t floats, const Work& work) {
  const int64_t workers = smaller(thread_count(), items), stride = round_up(floats, 16);
  const Tensor scratch = torch::stable::new_empty(like, {workers, stride}, ScalarType::Float);
  float* memory = cpu_floats(scratch);
  for_each_in_parallel(workers, [&](int64_t worker) {
    work(share_of(items, worker, workers), memory + worker * stride);
  });
}

}  // namespace dgm
