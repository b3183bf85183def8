// Checks and allocation, shared by the CPU and CUDA entry points.
//
// A Device supplies slices(problem), forward(problem, tensor) and backward(problem, tensor).
#pragma once

#include <optional>
#include <tuple>

#include "common/tensors.h"
#include "word_attention/problem.h"

namespace dgm::attention {

inline bool is_channels_last(const Tensor& images) {
  return images.size(1) > 1 && images.stride(1) == 1;
}

// Describes [B, C, H, W], replacing it by a copy only if no Planes can.
inline Planes planes_of(Tensor& images) {
  const int64_t height = images.size(2), width = images.size(3);
  const int64_t pixel_stride = width > 1 ? images.stride(3) : height > 1 ? images.stride(2) : 1;
  const bool flat = height == 1 || images.stride(2) == width * pixel_stride;
  if (flat && (pixel_stride == 1 || images.stride(1) == 1)) {
    return {images.data_ptr(), images.stride(0), images.stride(1), pixel_stride};
  }
  images = torch::stable::contiguous(images);
  return {images.data_ptr(), images.stride(0), images.stride(1), 1};
}

inline Tensor new_like(const Tensor& features) {
  return new_images(features,
                    {features.size(0), features.size(1), features.size(2), features.size(3)},
                    is_channels_last(features));
}

// The arguments are replaced by the tensors that the problem points into.
template <typename Device>
Problem describe(Tensor& features, Tensor& words, Tensor& lengths) {
  Problem p{};
  p.dtype = dtype_of(features);
  p.batch = features.size(0);
  p.channels = features.size(1);
  p.pixels = features.size(2) * features.size(3);
  p.max_words = words.size(1);
  words = torch::stable::contiguous(torch::stable::to(words, ScalarType::Float));
  lengths = torch::stable::contiguous(lengths);
  p.words = static_cast<const float*>(words.data_ptr());
  p.lengths = static_cast<const int64_t*>(lengths.data_ptr());
  p.features = planes_of(features);
  p.slices = p.batch > 0 && p.pixels > 0 ? Device::slices(p) : 0;
  return p;
}

inline void check_inputs(const Tensor& features, const Tensor& words, const Tensor& lengths) {
  DGM_CHECK(features.dim() == 4 && words.dim() == 3 && features.size(1) > 0 && words.size(1) > 0 &&
                has_shape(words, {features.size(0), words.size(1), features.size(1)}) &&
                has_shape(lengths, {features.size(0)}),
            "word_attention: expected features [B, C, H, W], words [B, L, C] and lengths [B]");
  DGM_CHECK(
      words.scalar_type() == features.scalar_type() && lengths.scalar_type() == ScalarType::Long,
      "word_attention: words need the features' dtype, and lengths int64");
  DGM_CHECK(on_same_device(features, words) && on_same_device(features, lengths),
            "word_attention: features, words and lengths must be on one device");
}

inline void check_gradient(const Tensor& gradient, const Tensor& features, int64_t channels) {
  DGM_CHECK(has_shape(gradient, {features.size(0), channels, features.size(2), features.size(3)}) &&
                gradient.scalar_type() == features.scalar_type() &&
                on_same_device(gradient, features),
            "word_attention: a gradient does not match its output");
}

// The weights are [B, 0, H, W] unless they are asked for.
template <typename Device>
std::tuple<Tensor, Tensor> forward(Tensor features, Tensor words, Tensor lengths,
                                   bool with_weights) {
  check_inputs(features, words, lengths);
  Tensor context = new_like(features);
  Problem p = describe<Device>(features, words, lengths);
  Tensor weights = new_images(
      features, {p.batch, with_weights ? p.max_words : 0, features.size(2), features.size(3)},
      false);
  if (p.slices > 0) {
    p.context = planes_of(context);
    if (with_weights) p.weights = planes_of(weights);
    Device::forward(p, features);
  }
  return {context, weights};
}

template <typename Device>
std::tuple<Tensor, Tensor> backward(Tensor context_gradient, std::optional<Tensor> weights_gradient,
                                    Tensor features, Tensor words, Tensor lengths) {
  check_inputs(features, words, lengths);
  check_gradient(context_gradient, features, features.size(1));
  if (weights_gradient) check_gradient(*weights_gradient, features, words.size(1));
  Tensor features_gradient = new_like(features);
  Problem p = describe<Device>(features, words, lengths);
  const Tensor partial =
      torch::stable::new_zeros(words, {p.batch, p.slices, p.max_words, p.channels});
  if (p.slices > 0) {
    p.context = planes_of(context_gradient);
    if (weights_gradient) p.weights = planes_of(*weights_gradient);
    p.features_gradient = planes_of(features_gradient);
    p.words_gradient = static_cast<float*>(partial.data_ptr());
    Device::backward(p, features);
  }
  return {features_gradient, torch::stable::to(sum_over(partial, 1), features.scalar_type())};
}

}  // namespace dgm::attention
