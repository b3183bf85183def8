// The CUDA kernels around the products of cuda_tiled.cuh. The symbols are those of problem.h.
#pragma once

#include "common/cuda_reduce.cuh"
#include "damsm_scores/problem.h"

namespace dgm::damsm::gpu {

constexpr int kThreads = 512;

// Some images against some captions. Each buffer has a row for every image, caption and word, in
// that order. The rows of padding are zero, so the products need not skip them.
struct Tile {
  int64_t first_image, images, first_caption, captions;
  int64_t stride;   // of the rows with an entry for each region
  float* scores;    // S, and later dS
  float* alpha;     // α, and later b α
  float* overlaps;  // H; only for backward
  float* contexts;  // c, and later dS R
  Word* words;
};

// A length out of range cannot raise an error here. It counts as no word, and scores NaN.
__device__ inline int length_of(const Problem& p, int64_t caption) {
  const int64_t length = p.lengths[caption];
  return length >= 1 && length <= p.max_words ? length : 0;
}

// A block copies one word, or writes zeros for padding, which may hold anything.
__global__ void __launch_bounds__(kThreads) mask_kernel(const Problem p, float* masked) {
  const int64_t row = blockIdx.x;
  const bool real = row % p.max_words < length_of(p, row / p.max_words);
  for (int64_t k = threadIdx.x; k < p.dimensions; k += blockDim.x) {
    masked[row * p.dimensions + k] = real ? p.word_codes[row * p.dimensions + k] : 0.f;
  }
}

// The image and caption that this block works on.
struct Pair {
  const Problem& p;
  const Tile& tile;
  const int64_t image = tile.first_image + blockIdx.x / tile.captions;
  const int64_t caption = tile.first_caption + blockIdx.x % tile.captions;
  const int64_t first_row = blockIdx.x * p.max_words;
  const int length = length_of(p, caption);
  Word* const words = tile.words + first_row;

  __device__ int64_t at(int word, int64_t region) const {
    return (first_row + word) * tile.stride + region;
  }
};

// P at one region, as a function of S.
struct WordSoftmax {
  float peak = -INFINITY, scale;

  __device__ WordSoftmax(const Pair& pair, int64_t region) {
    const float* scores = pair.tile.scores;
    for (int l = 0; l < pair.length; ++l) peak = fmaxf(peak, scores[pair.at(l, region)]);
    float total = 0;
    for (int l = 0; l < pair.length; ++l) total += __expf(scores[pair.at(l, region)] - peak);
    scale = 1 / total;
  }

  __device__ float operator()(float score) const { return __expf(score - peak) * scale; }
};

// From S to α. A thread takes a region, and then a warp takes a word.
__global__ void __launch_bounds__(kThreads) attend_kernel(const Problem p, const Tile tile) {
  const Pair pair{p, tile};
  for (int64_t r = threadIdx.x; r < p.regions; r += blockDim.x) {
    const WordSoftmax share(pair, r);
    for (int l = 0; l < p.max_words; ++l) {
      const int64_t at = pair.at(l, r);
      tile.alpha[at] = l < pair.length ? p.gamma1 * share(tile.scores[at]) : 0.f;
    }
  }
  __syncthreads();
  const int lane = threadIdx.x % 32;
  for (int l = threadIdx.x / 32; l < pair.length; l += blockDim.x / 32) {
    float* const alpha = tile.alpha + pair.at(l, 0);
    float peak = -INFINITY, mass = 0;
    for (int64_t r = lane; r < p.regions; r += 32) peak = fmaxf(peak, alpha[r]);
    peak = warp_max(peak);
    for (int64_t r = lane; r < p.regions; r += 32) mass += alpha[r] = __expf(alpha[r] - peak);
    mass = warp_sum(mass);
    if (lane == 0) pair.words[l].mass = mass;
  }
}

// From c to the score, or for backward to a, b and e. A warp takes a word.
__global__ void __launch_bounds__(kThreads) score_kernel(const Problem p, const Tile tile) {
  const Pair pair{p, tile};
  const int lane = threadIdx.x % 32;
  for (int l = threadIdx.x / 32; l < pair.length; l += blockDim.x / 32) {
    const float* context = tile.contexts + (pair.first_row + l) * p.dimensions;
    const float* code = p.word_codes + (pair.caption * p.max_words + l) * p.dimensions;
    float dot = 0, context_square = 0, square = 0;
    for (int64_t k = lane; k < p.dimensions; k += 32) {
      dot += context[k] * code[k];
      context_square += context[k] * context[k];
      square += code[k] * code[k];
    }
    const Word word{warp_sum(dot), warp_sum(context_square), warp_sum(square)};
    if (lane > 0) continue;
    pair.words[l] = {word.dot, word.context_square, word.square, pair.words[l].mass};
  }
  __syncthreads();
  if (threadIdx.x > 0) return;
  float& score = p.scores[pair.image * p.captions + pair.caption];
  const float found =
      score_caption(pair.words, pair.length, p.gamma2, p.words_gradient ? score : 0);
  if (!p.words_gradient) score = pair.length > 0 ? found : NAN;
}

// From S, α and H to dS and b α. A thread takes a region.
__global__ void __launch_bounds__(kThreads)
    attend_backward_kernel(const Problem p, const Tile tile) {
  const Pair pair{p, tile};
  for (int64_t r = threadIdx.x; r < p.regions; r += blockDim.x) {
    const WordSoftmax share(pair, r);
    const auto of_share = [&](const Word& word, int64_t at) {
      return p.gamma1 * tile.alpha[at] * (word.a * tile.scores[at] + word.b * tile.overlaps[at]);
    };
    float mean = 0;
    for (int l = 0; l < pair.length; ++l) {
      mean += share(tile.scores[pair.at(l, r)]) * of_share(pair.words[l], pair.at(l, r));
    }
    for (int l = 0; l < pair.length; ++l) {
      const Word word = pair.words[l];
      const int64_t at = pair.at(l, r);
      const float alpha = tile.alpha[at];
      tile.scores[at] = share(tile.scores[at]) * (of_share(word, at) - mean) + word.a * alpha;
      tile.alpha[at] = word.b * alpha;
    }
  }
}

// A block adds dS R + e w, over the tile's images, to one word's gradient.
__global__ void __launch_bounds__(kThreads)
    words_gradient_kernel(const Problem p, const Tile tile) {
  const int64_t rows = tile.captions * p.max_words;
  const int64_t word = tile.first_caption * p.max_words + blockIdx.x;
  if (word % p.max_words >= length_of(p, word / p.max_words)) return;
  for (int64_t k = threadIdx.x; k < p.dimensions; k += blockDim.x) {
    const float code = p.word_codes[word * p.dimensions + k];
    float sum = 0;
    for (int64_t row = blockIdx.x; row < tile.images * rows; row += rows) {
      sum += tile.contexts[row * p.dimensions + k] + tile.words[row].e * code;
    }
    p.words_gradient[word * p.dimensions + k] += sum;
  }
}

}  // namespace dgm::damsm::gpu
