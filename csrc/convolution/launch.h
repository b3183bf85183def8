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

inline void launch(void (*kernel)(const Problem&, Range, float*), const Problem& p,
                   const Tensor& like) {
  parallel_with_scratch(like, p.slices * p.splits, p.scratch_size(),
                        [&](Range items, float* scratch) { kernel(p, items, scratch); });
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

inline bool has_large_filter(const Problem& p) {
  return p.shape.groups() * p.shape.group_size() > (1 << 19);
}

// With few tiles, a large filter is used too briefly to be worth a trip through memory. Threads
// then share out its groups, and take all tiles as one block. Returns whether `kernel` ran so.
inline bool ran_streamed(void (*kernel)(const Problem&, Range, float*), Problem p, Weights weights,
                         const Tensor& like) {
  plan_tiles(p, 0);
  if (!has_large_filter(p) || p.tiles() > 128) return false;
  p.block_tiles = p.tiles();
  p.streamed = weights;
  p.slices = 1;
  p.splits = smaller(thread_count(), p.shape.groups());
  launch(kernel, p, like);
  return true;
}

inline void write_output(Problem p, const Tensor& like) {
  // A filter too large for the cache is read less often with larger blocks. With few tiles,
  // threads share out the filter instead.
  plan_tiles(p, has_large_filter(p) ? 48 : 24);
  p.slices = std::clamp<int64_t>(p.tiles() / p.block_tiles, 1, thread_count());
  if (active_isa() == Isa::avx512) p.block_tiles = 48;  // such cores have larger caches
  // A short last block would cost a whole reading of the filter.
  if (const int64_t own = ceil_div(p.tiles(), p.slices); 2 * own <= 3 * p.block_tiles) {
    p.block_tiles = own;
  }
  p.splits = smaller(thread_count() / p.slices, p.shape.groups());
  launch(DGM_CPU_KERNEL(convolve), p, like);
}

// The same from weights that have not been packed.
inline void write_output(Problem p, Weights weights, const Tensor& like) {
  if (ran_streamed(DGM_CPU_KERNEL(convolve), p, weights, like)) return;
  const Tensor filter = new_filter(p, weights, like);
  write_output(p, like);
}

inline void write_weight_gradient(Problem p, Weights gradient, const Tensor& like) {
  if (ran_streamed(DGM_CPU_KERNEL(correlate), p, gradient, like)) return;
  // Each slice of tiles needs its own sums, so threads share out the channels first.
  plan_tiles(p, p.shape.inputs > 96 ? 64 : p.shape.inputs > 32 ? 40 : 32);
  p.splits = std::clamp<int64_t>(p.shape.groups() / 2, 1, thread_count());
  p.slices = std::clamp<int64_t>(p.tiles() / p.block_tiles, 1, thread_count() / p.splits);
  const Tensor sums =
      torch::stable::new_empty(like, {p.slices, p.shape.groups(), p.shape.group_size()});
  p.filter = cpu_floats(sums);
  launch(DGM_CPU_KERNEL(correlate), p, like);
  const auto unpack = DGM_CPU_KERNEL(unpack_gradient);
  torch::stable::parallel_for(0, p.shape.groups(), 1, [&](int64_t begin, int64_t end) {
    unpack(p, gradient, {begin, end});
  });
}

}  // namespace dgm::conv
