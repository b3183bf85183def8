// Sharing a convolution's work among threads.
#pragma once

#include <algorithm>

#include "common/tensors.h"
#include "convolution/problem.h"

namespace dgm::conv {

// `rows` is a contiguous [B, H, W, C].
inline Images view(const Tensor& rows) {
  return {cpu_floats(rows), rows.size(0), rows.size(1), rows.size(2), rows.size(3), rows.numel()};
}

inline Weights weights_of(const Tensor& weight) {
  return {cpu_floats(weight), weight.stride(0), weight.stride(1), weight.stride(2),
          weight.stride(3)};
}

inline void plan_tiles(Problem& p, int64_t block_tiles) {
  const int64_t step = p.scheme == Scheme::upsample_input ? 2 : 4;
  p.tiles_down = ceil_div(p.input.height, step);
  p.tiles_across = ceil_div(p.input.width, step);
  p.block_tiles = block_tiles;
}

// Makes the filter that `p` then points into.
inline Tensor new_filter(Problem& p, Weights weights, const Tensor& like) {
  const Tensor filter =
      torch::stable::new_empty(like, {p.shape.groups(), p.shape.points, 2, p.shape.inputs, kPanel});
  p.filter = cpu_floats(filter);
  const auto kernel = DGM_CPU_KERNEL(pack_filter);
  torch::stable::parallel_for(0, p.shape.groups(), 1, [&](int64_t begin, int64_t end) {
    kernel(p, weights, {begin, end});
  });
  return filter;
}

inline void write_output(Problem p, const Tensor& like) {
  // A filter too large for the cache is read less often with larger blocks. With few tiles,
  // threads share out the filter instead.
  plan_tiles(p, p.shape.groups() * p.shape.group_size() > (1 << 19) ? 48 : 24);
  p.slices = std::clamp<int64_t>(p.tiles() / p.block_tiles, 1, thread_count());
  p.splits = smaller(thread_count() / p.slices, p.shape.groups());
  const auto kernel = DGM_CPU_KERNEL(convolve);
  parallel_with_scratch(like, p.slices * p.splits, p.scratch_size(),
                        [&](Range items, float* scratch) { kernel(p, items, scratch); });
}

inline void write_weight_gradient(Problem p, Weights gradient, const Tensor& like) {
  // Each slice of tiles needs its own sums, so threads share out the channels first.
  plan_tiles(p, p.shape.inputs > 32 ? 64 : 32);
  p.splits = std::clamp<int64_t>(p.shape.groups() / 2, 1, thread_count());
  p.slices = std::clamp<int64_t>(p.tiles() / p.block_tiles, 1, thread_count() / p.splits);
  const Tensor sums =
      torch::stable::new_empty(like, {p.slices, p.shape.groups(), p.shape.group_size()});
  p.filter = cpu_floats(sums);
  const auto accumulate = DGM_CPU_KERNEL(correlate);
  parallel_with_scratch(like, p.slices * p.splits, p.scratch_size(),
                        [&](Range items, float* scratch) { accumulate(p, items, scratch); });
  const auto unpack = DGM_CPU_KERNEL(unpack_gradient);
  torch::stable::parallel_for(0, p.shape.groups(), 1, [&](int64_t begin, int64_t end) {
    unpack(p, gradient, {begin, end});
  });
}

}  // namespace dgm::conv
