// Word attention: at each pixel x, p = softmax(W x) over the caption's words W, and Wᵀ p.
//
// Backward recomputes p. With g the context's gradient and dp = W g (plus the weights' gradient):
//   ds = p ∘ (dp − p·dp),   dx = Wᵀ ds,   dW = Σ over pixels of p gᵀ + ds xᵀ.
#pragma once

#include "common/isa.h"
#include "common/numbers.h"

namespace dgm::attention {

// [B, C, pixels], with a stride of one between channels or between pixels.
struct Planes {
  void* data = nullptr;
  int64_t batch_stride = 0, channel_stride = 0, pixel_stride = 0;

  template <typename T>
  C10_HOST_DEVICE T* at(int64_t image, int64_t channel, int64_t pixel) const {
    return static_cast<T*>(data) + image * batch_stride + channel * channel_stride +
           pixel * pixel_stride;
  }
};

struct Problem {
  Dtype dtype;
  int64_t batch, channels, pixels, max_words;
  int64_t slices;      // an image's pixels are shared among this many work items
  const float* words;  // [B, L, C]
  const int64_t* lengths;
  Planes features;
  Planes context;  // backward reads their gradients from these two
  Planes weights;  // optional
  Planes features_gradient;
  float* words_gradient;  // [B, slices, L, C], zeroed
};

// On a GPU, a length out of range cannot raise an error. It reads no word, and gives NaN.
C10_HOST_DEVICE inline int checked_length(const Problem& p, int64_t image) {
  return p.lengths[image] >= 1 && p.lengths[image] <= p.max_words ? p.lengths[image] : 0;
}

constexpr int64_t kCpuBlock = 128;           // pixels at a time
constexpr int64_t kCpuRow = kCpuBlock + 16;  // padded, so that rows do not share a cache set

constexpr int64_t cpu_scratch_size(const Problem& p) {
  const int64_t rows = 2 * (round_up(p.channels, 16) + round_up(p.max_words, 16));
  return rows * kCpuRow + p.max_words * p.channels * 16;
}

}  // namespace dgm::attention

namespace dgm {
DGM_DECLARE_CPU_KERNEL(void attend(const attention::Problem&, int64_t item, float* scratch))
DGM_DECLARE_CPU_KERNEL(void attend_backward(const attention::Problem&, int64_t item,
                                            float* scratch))
}  // namespace dgm
