// Word attention's CUDA kernels. A thread owns one pixel and keeps its scores in registers.
// Channels pass through shared memory 32 at a time, so any width works and global accesses are
// coalesced in both layouts. Arithmetic is float32. There are no atomics: results repeat exactly.
#pragma once

#include <cmath>

#include "word_attention/cuda_tile.cuh"

namespace dgm::attention::gpu {

constexpr int kMaxWords = 64;

// One block's work. kWords is the caption width rounded up, so loops over words unroll.
template <typename T, int kWords>
struct Block {
  static constexpr int kPixels = kWords <= 32 ? 128 : 64;  // keeps shared memory under 48 KiB
  static constexpr int kWarps = kPixels / 32, kWordsPerWarp = kWords / kWarps;

  struct alignas(16) Shared {
    float words[kChunk][kWords];
    Tile<T, kPixels> tile;
  };
  struct alignas(16) ByWord {
    float rows[kWords][kPixels];
  };

  const Problem& p;
  Shared& shared;
  const int thread = threadIdx.x;
  const int64_t image = blockIdx.x / p.slices;
  const int length = checked_length(p, image);
  int64_t first = 0;           // the tile's first pixel
  int64_t words_channel = -1;  // the first channel in shared.words

  __device__ Range tiles() const {
    return share_of(ceil_div(p.pixels, kPixels), blockIdx.x % p.slices, p.slices);
  }

  __device__ Window features_from(const Planes& planes, int64_t channel) const {
    return {planes, p.channels, p.pixels, image, channel, first};
  }

  __device__ Window weights_from(int word) const {
    return {p.weights, p.max_words, p.pixels, image, word, first};
  }

  __device__ int chunk_size(int64_t channel) const { return smaller(kChunk, p.channels - channel); }

  __device__ void load_words(int64_t channel) {
    if (channel == words_channel) return;
    words_channel = channel;
    for (int i = thread; i < kChunk * kWords; i += kPixels) {
      const int c = i / kWords, word = i % kWords;
      const bool real = word < length && channel + c < p.channels;
      shared.words[c][word] =
          real ? p.words[(image * p.max_words + word) * p.channels + channel + c] : 0.f;
    }
  }

  // dots[word] += word · this thread's pixel of `planes`
  __device__ __forceinline__ void add_dots(const Planes& planes, float (&dots)[kWords]) {
    for (int64_t channel = 0; channel < p.channels; channel += kChunk) {
      __syncthreads();
      shared.tile.load(features_from(planes, channel));
      load_words(channel);
      __syncthreads();
      const int count = chunk_size(channel);
#pragma unroll 4
      for (int c = 0; c < count; ++c) {
        const float value = shared.tile.values[c][thread];
#pragma unroll
        for (int word = 0; word < kWords; ++word) dots[word] += shared.words[c][word] * value;
      }
    }
  }

  // This thread's pixel of `planes` = Σ amounts[word] · word
  __device__ __forceinline__ void write_mix(const float (&amounts)[kWords], const Planes& planes) {
    for (int64_t channel = 0; channel < p.channels; channel += kChunk) {
      __syncthreads();
      load_words(channel);
      __syncthreads();
      const int count = chunk_size(channel);
#pragma unroll 4
      for (int c = 0; c < count; ++c) {
        float sum = 0;
#pragma unroll
        for (int word = 0; word < kWords; ++word) sum += shared.words[c][word] * amounts[word];
        shared.tile.values[c][thread] = sum;
      }
      __syncthreads();
      shared.tile.store(features_from(planes, channel));
    }
  }

  __device__ __forceinline__ void write_weights(const float (&weights)[kWords]) const {
#pragma unroll
    for (int start = 0; start < kWords; start += kChunk) {
      __syncthreads();
#pragma unroll
      for (int word = start; word < kWords && word < start + kChunk; ++word) {
        shared.tile.values[word - start][thread] = weights[word];
      }
      __syncthreads();
      shared.tile.store(weights_from(start));
    }
  }

  __device__ __forceinline__ void read_weights(float (&weights)[kWords]) const {
#pragma unroll
    for (int start = 0; start < kWords; start += kChunk) {
      __syncthreads();
      shared.tile.load(weights_from(start));
      __syncthreads();
#pragma unroll
      for (int word = start; word < kWords && word < start + kChunk; ++word) {
        if (word < length) weights[word] = shared.tile.values[word - start][thread];
      }
    }
  }

  __device__ __forceinline__ void attend(float (&weights)[kWords]) {
    add_dots(p.features, weights);
    float peak = -INFINITY, total = 0;
#pragma unroll
    for (int word = 0; word < kWords; ++word)
      peak = word < length ? fmaxf(peak, weights[word]) : peak;
#pragma unroll
    for (int word = 0; word < kWords; ++word) {
      weights[word] = word < length ? __expf(weights[word] - peak) : 0.f;
      total += weights[word];
    }
    const float scale = 1.f / total;
#pragma unroll
    for (int word = 0; word < kWords; ++word) weights[word] *= scale;
  }

  // This block's share of the words' gradient += Σ over pixels of amounts[word] · planes[channel].
  // Here a lane owns a channel, and a warp a few words.
  __device__ __forceinline__ void add_outer_products(const float (&amounts)[kWords],
                                                     const Planes& planes, ByWord& by_word) const {
    const int lane = thread % 32, first_word = thread / 32 * kWordsPerWarp;
    float* target = p.words_gradient + blockIdx.x * p.max_words * p.channels;
    __syncthreads();
#pragma unroll
    for (int word = 0; word < kWords; ++word) by_word.rows[word][thread] = amounts[word];
    for (int64_t channel = 0; channel < p.channels; channel += kChunk) {
      shared.tile.load(features_from(planes, channel));
      __syncthreads();
      float sums[kWordsPerWarp] = {};
#pragma unroll 4
      for (int pixel = 0; pixel < kPixels; ++pixel) {
        const float value = shared.tile.values[lane][pixel];
#pragma unroll
        for (int i = 0; i < kWordsPerWarp; ++i)
          sums[i] += by_word.rows[first_word + i][pixel] * value;
      }
#pragma unroll
      for (int i = 0; i < kWordsPerWarp; ++i) {
        if (first_word + i < length && channel + lane < p.channels) {
          target[(first_word + i) * p.channels + channel + lane] += sums[i];
        }
      }
      __syncthreads();
    }
  }
};

template <typename T, int kWords>
__global__ void __launch_bounds__(Block<T, kWords>::kPixels) forward_kernel(const Problem p) {
  using Work = Block<T, kWords>;
  __shared__ typename Work::Shared shared;
  Work block{p, shared};
  const Range tiles = block.tiles();
  for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
    block.first = tile * Work::kPixels;
    float weights[kWords] = {};
    block.attend(weights);
    block.write_mix(weights, p.context);
    if (p.weights.data) block.write_weights(weights);
  }
}

template <typename T, int kWords>
__global__ void __launch_bounds__(Block<T, kWords>::kPixels) backward_kernel(const Problem p) {
  using Work = Block<T, kWords>;
  __shared__ typename Work::Shared shared;
  __shared__ typename Work::ByWord by_word;
  Work block{p, shared};
  const Range tiles = block.tiles();
  for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
    block.first = tile * Work::kPixels;
    float weights[kWords] = {}, gradient[kWords] = {}, mean = 0;
    block.attend(weights);
    if (p.weights.data) block.read_weights(gradient);
    block.add_dots(p.context, gradient);
#pragma unroll
    for (int word = 0; word < kWords; ++word) mean += weights[word] * gradient[word];
#pragma unroll
    for (int word = 0; word < kWords; ++word)
      gradient[word] = weights[word] * (gradient[word] - mean);
    block.add_outer_products(weights, p.context, by_word);
    block.add_outer_products(gradient, p.features, by_word);
    block.write_mix(gradient, p.features_gradient);
  }
}

// Enough blocks to fill a large GPU several times, while the partial gradients stay small.
inline int64_t slices(const Problem& p) {
  return smaller(ceil_div(p.pixels, p.dtype == Dtype::float32 ? 128 : 256),
                 ceil_div(2048, p.batch));
}

template <typename T, int kWords = 8>
void launch_for_width(const Problem& p, bool backward, cudaStream_t stream) {
  if constexpr (kWords < kMaxWords) {
    constexpr int kWider = kWords + (kWords < 32 ? 8 : 16);
    if (p.max_words > kWords) return launch_for_width<T, kWider>(p, backward, stream);
  }
  const auto kernel = backward ? backward_kernel<T, kWords> : forward_kernel<T, kWords>;
  constexpr int threads = Block<T, kWords>::kPixels;
  DGM_LAUNCH(kernel, static_cast<unsigned>(p.batch * p.slices), threads, stream, p);
}

inline void launch(const Problem& p, bool backward, cudaStream_t stream) {
  DGM_WITH_TYPE(p.dtype, launch_for_width<T>(p, backward, stream))
}

}  // namespace dgm::attention::gpu
