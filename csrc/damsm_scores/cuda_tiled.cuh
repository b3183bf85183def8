// DAMSM's scores on a GPU, a tile of images and captions at a time: cuBLAS products, batched over
// the images, with fused kernels between them. Sums are taken in a fixed order.
#pragma once

#include <algorithm>

#include "common/cuda_product.cuh"
#include "damsm_scores/cuda_kernel.cuh"

namespace dgm::damsm::gpu {

constexpr int64_t kTileFloats = 1 << 24;  // 64 MiB

// The buffers of the largest tile, which has at least one pair. It is about square, so that the
// products that sum over its captions still have enough images to fill the GPU.
inline Tile allocate_tile(const Problem& p, const Queue& queue, int64_t floats) {
  const bool backward = p.words_gradient;
  const int64_t stride = aligned_stride(p.regions);
  const int64_t row_floats = (2 + backward) * stride + p.dimensions + sizeof(Word) / sizeof(float);
  const int64_t pairs = std::max<int64_t>(floats / (p.max_words * row_floats), 1);
  const auto evenly = [](int64_t count, int64_t most) {
    return ceil_div(count, ceil_div(count, most));
  };
  const int64_t captions =
      evenly(p.captions, std::max<int64_t>(std::sqrt(pairs), pairs / p.images));
  const int64_t images = evenly(p.images, pairs / captions), rows = images * captions * p.max_words;
  return {.images = images,
          .captions = captions,
          .stride = stride,
          .scores = queue.scratch(rows * stride),
          .alpha = queue.scratch(rows * stride),
          .overlaps = backward ? queue.scratch(rows * stride) : nullptr,
          .contexts = queue.scratch(rows * p.dimensions),
          .words = queue.scratch<Word>(rows)};
}

inline void match_tile(const Problem& p, const Queue& queue, const float* masked,
                       const Tile& tile) {
  const int64_t R = p.regions, D = p.dimensions, rows = tile.captions * p.max_words;
  const auto by_word = [&](const float* data, int64_t stride) {
    return Matrices{data, stride, rows * stride};
  };
  const auto by_region = [&](const float* data) {
    return Matrices{data + tile.first_image * R * D, D, R * D};
  };
  const Matrices codes{masked + tile.first_caption * p.max_words * D, D};
  const Matrices regions = by_region(p.region_codes), contexts = by_word(tile.contexts, D);
  const Matrices scores = by_word(tile.scores, tile.stride),
                 alpha = by_word(tile.alpha, tile.stride);
  const ProductShape over_dimensions{rows, R, D, tile.images},
      over_regions{rows, D, R, tile.images}, over_words{R, D, rows, tile.images};
  const unsigned pairs = tile.images * tile.captions;
  const unsigned region_threads = threads_for(R, kThreads), code_threads = threads_for(D, kThreads);

  product<false>(queue, codes, regions.transposed(), scores, over_dimensions);
  DGM_LAUNCH(attend_kernel, pairs, region_threads, queue.stream, p, tile);
  product<false>(queue, alpha, regions, contexts, over_regions);
  DGM_LAUNCH(score_kernel, pairs, code_threads, queue.stream, p, tile);
  if (!p.words_gradient) return;

  const Matrices overlaps = by_word(tile.overlaps, tile.stride);
  const Matrices of_regions = by_region(p.regions_gradient);
  product<false>(queue, contexts, regions.transposed(), overlaps, over_dimensions);
  DGM_LAUNCH(attend_backward_kernel, pairs, region_threads, queue.stream, p, tile);
  product<true>(queue, scores.transposed(), codes, of_regions, over_words);
  product<true>(queue, alpha.transposed(), contexts, of_regions, over_words);
  product<false>(queue, scores, regions, contexts, over_regions);
  DGM_LAUNCH(words_gradient_kernel, unsigned(rows), code_threads, queue.stream, p, tile);
}

inline void launch(const Problem& p, const Queue& queue, int64_t tile_floats = kTileFloats) {
  const int64_t words = p.captions * p.max_words;
  float* const masked = queue.scratch(words * p.dimensions);
  DGM_LAUNCH(mask_kernel, unsigned(words), threads_for(p.dimensions, kThreads), queue.stream, p,
             masked);
  const Tile largest = allocate_tile(p, queue, tile_floats);
  Tile tile = largest;
  for (tile.first_image = 0; tile.first_image < p.images; tile.first_image += largest.images) {
    tile.images = smaller(largest.images, p.images - tile.first_image);
    for (tile.first_caption = 0; tile.first_caption < p.captions;
         tile.first_caption += largest.captions) {
      tile.captions = smaller(largest.captions, p.captions - tile.first_caption);
      match_tile(p, queue, masked, tile);
    }
  }
}

}  // namespace dgm::damsm::gpu
