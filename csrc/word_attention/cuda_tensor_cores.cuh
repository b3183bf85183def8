// Word attention in bfloat16 and float16, on tensor cores. A warp takes 16 pixels at a time from
// the image straight into registers, in either layout. Sums and the softmax are float32.
#pragma once

#include <cmath>

#include "common/cuda_mma.cuh"
#include "common/cuda_pack.cuh"
#include "word_attention/problem.h"

namespace dgm::attention::tensor_cores {

using mma::Matrix;
using mma::Sums;

constexpr int kWarps = 4, kWordTiles = 2, kMaxChannelTiles = 6;

// 16 pixels of one image of [B, channels, pixels]. What lies outside reads as zero.
template <typename T>
struct Strip {
  using Four = Pack<uint32_t, 2>;
  const Planes& planes;
  int64_t channels, pixels, image, first;

  __device__ __forceinline__ bool planar() const { return planes.pixel_stride == 1; }

  __device__ __forceinline__ Four* find(int tile, int i) const {
    const int line = mma::row_of(i), along = mma::column_of(0, 0);
    const int64_t channel = 16 * tile + (planar() ? line : along);
    const int64_t pixel = first + (planar() ? along : line);
    if (channel >= channels || pixel >= pixels) return nullptr;
    return reinterpret_cast<Four*>(planes.at<T>(image, channel, pixel));
  }

  // Each matrix has a row for each pixel, and 16 channels.
  template <int kTiles>
  __device__ __forceinline__ void load(Matrix (&tiles)[kTiles]) const {
#pragma unroll
    for (int n = 0; n < 2 * kTiles; ++n) {
      const Four* const source = find(n / 2, n % 2);
      const Four four = source ? *source : Four{};
      tiles[n / 2].blocks[n % 2][0] = four.elements[0];
      tiles[n / 2].blocks[n % 2][1] = four.elements[1];
    }
  }

  // Finishes `load`. It is a step of its own, so that several loads can be in flight.
  template <int kTiles>
  __device__ __forceinline__ void orient(Matrix (&tiles)[kTiles]) const {
    if (!planar()) return;
#pragma unroll
    for (Matrix& tile : tiles) tile = mma::transposed(tile);
  }

  __device__ __forceinline__ void store(int tile, Matrix values) const {
    if (planar()) values = mma::transposed(values);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (Four* const target = find(tile, i)) *target = {values.blocks[i][0], values.blocks[i][1]};
    }
  }
};

// One block's work: a slice of one image's pixels.
template <typename T, int kTiles>
struct Block {
  using ByWord = Sums[kWordTiles];
  struct Shared {
    Matrix by_word[kWordTiles][kTiles][32], by_channel[kWordTiles][kTiles][32];
  };

  const Problem& p;
  Shared& shared;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int64_t image = blockIdx.x / p.slices;
  const int length = checked_length(p, image);
  const Range strips = share_of(ceil_div(p.pixels, 16), blockIdx.x % p.slices, p.slices);

  __device__ __forceinline__ void load_words() const {
    for (int n = warp; n < kWordTiles * kTiles; n += kWarps) {
      Sums values;
      mma::for_each_value([&](int i, int j, int k) {
        const int word = 16 * (n / kTiles) + mma::row_of(i);
        const int channel = 16 * (n % kTiles) + mma::column_of(j, k);
        const bool real = word < length && channel < p.channels;
        values.blocks[i][j][k] =
            real ? p.words[(image * p.max_words + word) * p.channels + channel] : 0.f;
      });
      const Matrix words = mma::rounded<T>(values);
      shared.by_word[n / kTiles][n % kTiles][lane] = words;
      shared.by_channel[n / kTiles][n % kTiles][lane] = mma::transposed(words);
    }
    __syncthreads();
  }

  __device__ __forceinline__ Strip<T> of(const Planes& planes, int64_t strip) const {
    return {planes, p.channels, p.pixels, image, 16 * strip};
  }

  __device__ __forceinline__ Strip<T> weights_of(int64_t strip) const {
    return {p.weights, p.max_words, p.pixels, image, 16 * strip};
  }

  // visit(i, value of each of `sums`..., whether the word is real), where i names the pixel.
  template <typename Visit, typename... Each>
  __device__ __forceinline__ void for_each_word(const Visit& visit, Each&... sums) const {
#pragma unroll
    for (int w = 0; w < kWordTiles; ++w) {
      mma::for_each_value([&](int i, int j, int k) {
        visit(i, sums[w].blocks[i][j][k]..., 16 * w + mma::column_of(j, k) < length);
      });
    }
  }

  // Over the four lanes that share a pixel.
  template <typename Combine>
  __device__ __forceinline__ static void combine(float (&values)[2], const Combine& combined) {
#pragma unroll
    for (float& value : values) {
      value = combined(value, __shfl_xor_sync(~0u, value, 1));
      value = combined(value, __shfl_xor_sync(~0u, value, 2));
    }
  }

  __device__ __forceinline__ void add_dots(const Matrix (&pixels)[kTiles], ByWord& dots) const {
#pragma unroll
    for (int n = 0; n < kWordTiles * kTiles; ++n) {
      const int w = n % kWordTiles, c = n / kWordTiles;
      mma::add_product<T>(dots[w], pixels[c], shared.by_word[w][c][lane]);
    }
  }

  __device__ __forceinline__ void attend(const Matrix (&features)[kTiles], ByWord& weights) const {
    add_dots(features, weights);
    float peak[2] = {-INFINITY, -INFINITY}, total[2] = {};
    for_each_word(
        [&](int i, float& s, bool real) { peak[i] = fmaxf(peak[i], s = real ? s : -INFINITY); },
        weights);
    combine(peak, [](float a, float b) { return fmaxf(a, b); });
    for_each_word([&](int i, float& s, bool) { total[i] += s = __expf(s - peak[i]); }, weights);
    combine(total, [](float a, float b) { return a + b; });
    const float scale[2] = {__fdividef(1, total[0]), __fdividef(1, total[1])};
    for_each_word([&](int i, float& s, bool) { s *= scale[i]; }, weights);
  }

  __device__ __forceinline__ static void round(const ByWord& sums, Matrix (&amounts)[kWordTiles]) {
#pragma unroll
    for (int w = 0; w < kWordTiles; ++w) amounts[w] = mma::rounded<T>(sums[w]);
  }

  // Each pixel of `target` = Σ amounts[word] · word
  __device__ __forceinline__ void write_mix(const Matrix (&amounts)[kWordTiles],
                                            const Strip<T>& target) const {
#pragma unroll
    for (int c = 0; c < kTiles; ++c) {
      Sums mix{};
#pragma unroll
      for (int w = 0; w < kWordTiles; ++w) {
        mma::add_product<T>(mix, amounts[w], shared.by_channel[w][c][lane]);
      }
      target.store(c, mma::rounded<T>(mix));
    }
  }

  // sums[word][channel] += Σ over pixels of amounts[word] · pixels[channel]
  __device__ __forceinline__ static void add_outer_products(const Matrix (&amounts)[kWordTiles],
                                                            const Matrix (&pixels)[kTiles],
                                                            Sums (&sums)[kWordTiles][kTiles]) {
    const Matrix by_word[kWordTiles] = {mma::transposed(amounts[0]), mma::transposed(amounts[1])};
#pragma unroll
    for (int c = 0; c < kTiles; ++c) {
      const Matrix by_channel = mma::transposed(pixels[c]);
#pragma unroll
      for (int w = 0; w < kWordTiles; ++w) mma::add_product<T>(sums[w][c], by_word[w], by_channel);
    }
  }

  // The warps add theirs in turn, so that results repeat exactly.
  __device__ __forceinline__ void write_words_gradient(
      const Sums (&sums)[kWordTiles][kTiles]) const {
    __shared__ float total[16 * kWordTiles][16 * kTiles + 1];
    for (int turn = 0; turn < kWarps; ++turn) {
#pragma unroll
      for (int n = 0; n < kWordTiles * kTiles; ++n) {
        if (turn != warp) continue;
        const int w = n / kTiles, c = n % kTiles;
        mma::for_each_value([&](int i, int j, int k) {
          float& sum = total[16 * w + mma::row_of(i)][16 * c + mma::column_of(j, k)];
          sum = (turn ? sum : 0.f) + sums[w][c].blocks[i][j][k];
        });
      }
      __syncthreads();
    }
    float* const target = p.words_gradient + blockIdx.x * p.max_words * p.channels;
    const int channels = p.channels;
    for (int n = threadIdx.x; n < length * channels; n += blockDim.x) {
      target[n] = total[n / channels][n % channels];
    }
  }
};

template <typename T, int kTiles>
__global__ void __launch_bounds__(32 * kWarps) forward_kernel(const Problem p) {
  __shared__ typename Block<T, kTiles>::Shared shared;
  const Block<T, kTiles> block{p, shared};
  block.load_words();
  for (int64_t strip = block.strips.begin + block.warp; strip < block.strips.end; strip += kWarps) {
    Matrix features[kTiles], amounts[kWordTiles];
    block.of(p.features, strip).load(features);
    block.of(p.features, strip).orient(features);
    Sums weights[kWordTiles] = {};
    block.attend(features, weights);
    block.round(weights, amounts);
    block.write_mix(amounts, block.of(p.context, strip));
    if (!p.weights.data) continue;
#pragma unroll
    for (int w = 0; w < kWordTiles; ++w) block.weights_of(strip).store(w, amounts[w]);
  }
}

template <typename T, int kTiles>
__global__ void __launch_bounds__(32 * kWarps, kTiles <= 4 ? 3 : 2)
    backward_kernel(const Problem p) {
  __shared__ typename Block<T, kTiles>::Shared shared;
  const Block<T, kTiles> block{p, shared};
  block.load_words();
  Sums of_words[kWordTiles][kTiles] = {};
  for (int64_t strip = block.strips.begin + block.warp; strip < block.strips.end; strip += kWarps) {
    Matrix features[kTiles], of_context[kTiles], amounts[kWordTiles];
    Sums weights[kWordTiles] = {}, gradient[kWordTiles] = {};
    block.of(p.features, strip).load(features);
    block.of(p.context, strip).load(of_context);
    if (p.weights.data) {
      block.weights_of(strip).load(amounts);
      block.weights_of(strip).orient(amounts);
#pragma unroll
      for (int w = 0; w < kWordTiles; ++w) gradient[w] = mma::widened<T>(amounts[w]);
      block.for_each_word([](int, float& g, bool real) { g = real ? g : 0.f; }, gradient);
    }
    block.of(p.features, strip).orient(features);
    block.of(p.context, strip).orient(of_context);
    block.attend(features, weights);
    block.add_dots(of_context, gradient);
    float mean[2] = {};
    block.for_each_word([&](int i, float w, float g, bool) { mean[i] += w * g; }, weights,
                        gradient);
    block.combine(mean, [](float a, float b) { return a + b; });
    block.for_each_word([&](int i, float w, float& g, bool) { g = w * (g - mean[i]); }, weights,
                        gradient);
    block.round(weights, amounts);
    block.add_outer_products(amounts, of_context, of_words);
    block.round(gradient, amounts);
    block.write_mix(amounts, block.of(p.features_gradient, strip));
    block.add_outer_products(amounts, features, of_words);
  }
  block.write_words_gradient(of_words);
}

// Every line of an image must start on 8 bytes, and hold whole groups of four.
inline bool takes(const Problem& p) {
  const auto in_fours = [&](const Planes& planes, int64_t channels) {
    const int64_t lines = planes.pixel_stride == 1 ? planes.channel_stride | p.pixels
                                                   : planes.pixel_stride | channels;
    return !planes.data || (reinterpret_cast<uintptr_t>(planes.data) % 8 == 0 &&
                            (planes.batch_stride | lines) % 4 == 0);
  };
  return p.dtype != Dtype::float32 && p.max_words <= 16 * kWordTiles &&
         p.channels <= 16 * kMaxChannelTiles && in_fours(p.features, p.channels) &&
         in_fours(p.context, p.channels) && in_fours(p.features_gradient, p.channels) &&
         in_fours(p.weights, p.max_words);
}

template <typename T, int kTiles = 2>
void launch_for_width(const Problem& p, bool backward, cudaStream_t stream) {
  if constexpr (kTiles < kMaxChannelTiles) {
    constexpr int kWider = kTiles < 4 ? kTiles + 1 : kMaxChannelTiles;
    if (p.channels > 16 * kTiles) return launch_for_width<T, kWider>(p, backward, stream);
  }
  const auto kernel = backward ? backward_kernel<T, kTiles> : forward_kernel<T, kTiles>;
  DGM_LAUNCH(kernel, static_cast<unsigned>(p.batch * p.slices), 32 * kWarps, stream, p);
}

inline void launch(const Problem& p, bool backward, cudaStream_t stream) {
  p.dtype == Dtype::bfloat16 ? launch_for_width<BFloat16>(p, backward, stream)
                             : launch_for_width<Half>(p, backward, stream);
}

}  // namespace dgm::attention::tensor_cores
