// Word attention's CPU kernel. Pixels lie along the lanes, so the softmax needs no shuffles.
// A block of pixels is staged as float32 rows, one per channel or word, and stays in cache.
// Included by isa_kernels.h.

namespace attention_kernel {
using namespace dgm::attention;

// Tiles of products have few rows, so that any count of words fills them well.
constexpr int kVectors = kLanes == 16 ? 4 : 2, kRows = 6;

struct Block {
  int64_t image, first, count;
  int64_t padded;  // `count` in whole tiles; the extra pixels are zero
};

template <typename T>
void stage(const Planes& planes, int64_t channels, Block block, float* rows) {
  if (planes.pixel_stride == 1) {
    for (int64_t c = 0; c < channels; ++c) {
      const T* source = planes.at<T>(block.image, c, block.first);
      for (int64_t i = 0; i < block.padded; i += kLanes) {
        store(rows + c * kCpuRow + i, load(source + i, block.count - i));
      }
    }
    return;
  }
  const int64_t stride = planes.pixel_stride;
  for (int64_t i = 0; i < block.padded; i += kLanes) {
    for (int64_t c = 0; c < channels; c += kLanes) {
      copy_transposed(planes.at<T>(block.image, c, block.first + i), stride, block.count - i,
                      channels - c, rows + c * kCpuRow + i, kCpuRow);
    }
  }
}

template <typename T>
void write_back(const float* rows, int64_t channels, Block block, const Planes& planes) {
  if (planes.pixel_stride == 1) {
    for (int64_t c = 0; c < channels; ++c) {
      T* target = planes.at<T>(block.image, c, block.first);
      for (int64_t i = 0; i < block.count; i += kLanes) {
        store(target + i, load(rows + c * kCpuRow + i), block.count - i);
      }
    }
    return;
  }
  const int64_t stride = planes.pixel_stride;
  for (int64_t i = 0; i < block.count; i += kLanes) {
    for (int64_t c = 0; c < channels; c += kLanes) {
      T* target = planes.at<T>(block.image, c, block.first + i);
      const float* source = rows + c * kCpuRow + i;
      if (i + kLanes <= block.count && c + kLanes <= channels) {
        copy_transposed(source, kCpuRow, target, stride);
        continue;
      }
      float square[kLanes][kLanes];
      copy_transposed(source, kCpuRow, square[0], kLanes);
      for (int k = 0; k < smaller(kLanes, block.count - i); ++k) {
        store(target + k * stride, load(square[k]), channels - c);
      }
    }
  }
}

template <typename T>
Prefetcher prefetcher(const Planes& planes, int64_t channels, Block block) {
  const char* first = reinterpret_cast<const char*>(planes.at<T>(block.image, 0, block.first));
  const bool planar = planes.pixel_stride == 1;
  const int64_t bytes = (planar ? block.count : channels) * sizeof(T);
  const int64_t stride = (planar ? planes.channel_stride : planes.pixel_stride) * sizeof(T);
  return {first, planar ? channels : block.count, bytes, stride};
}

// target[rows] = (or +=) matrix[rows × depth] · source[depth], for every pixel of the block.
template <bool Accumulate = false>
void mix_rows(Scalars matrix, int64_t rows, int64_t depth, const float* source, Block block,
              float* target, Prefetcher ahead) {
  ahead.spread_over(block.padded / (kVectors * kLanes) * ceil_div(rows, kRows));
  for (int64_t i = 0; i < block.padded; i += kVectors * kLanes) {
    multiply<kVectors, Accumulate, kRows>(matrix, {source + i, kCpuRow, kLanes},
                                          {target + i, kCpuRow, kLanes}, rows, depth, ahead);
  }
}

// sums[word][channel] += by_word[word] ∘ by_channel[channel], lane by lane.
template <int Words, int Channels>
DGM_INLINE void add_outer_tile(const float* by_word, const float* by_channel, Block block,
                               float* sums, int64_t channels) {
  Vec tile[Words][Channels] = {};
  for (int64_t i = 0; i < block.padded; i += kLanes) {
    Vec left[Words];
    DGM_UNROLL for (int w = 0; w < Words; ++w) left[w] = load(by_word + w * kCpuRow + i);
    DGM_UNROLL for (int c = 0; c < Channels; ++c) {
      const Vec right = load(by_channel + c * kCpuRow + i);
      DGM_UNROLL for (int w = 0; w < Words; ++w) tile[w][c] += left[w] * right;
    }
  }
  DGM_UNROLL for (int w = 0; w < Words; ++w) {
    DGM_UNROLL for (int c = 0; c < Channels; ++c) {
      float* sum = sums + (w * channels + c) * kLanes;
      store(sum, load(sum) + tile[w][c]);
    }
  }
}

template <int Words = kLanes == 16 ? 6 : 3>
void add_outer_products(const float* by_word, int64_t words, const float* by_channel,
                        int64_t channels, Block block, float* sums) {
  for (; words >= Words; words -= Words) {
    int64_t c = 0;
    for (; c + 4 <= channels; c += 4) {
      add_outer_tile<Words, 4>(by_word, by_channel + c * kCpuRow, block, sums + c * kLanes,
                               channels);
    }
    for (; c < channels; ++c) {
      add_outer_tile<Words, 1>(by_word, by_channel + c * kCpuRow, block, sums + c * kLanes,
                               channels);
    }
    by_word += Words * kCpuRow;
    sums += Words * channels * kLanes;
  }
  if constexpr (Words > 1) {
    add_outer_products<Words - 1>(by_word, words, by_channel, channels, block, sums);
  }
}

template <typename T, bool kBackward>
void run_item(const Problem& p, int64_t item, float* scratch) {
  const int64_t image = item / p.slices, channels = p.channels, length = p.lengths[image];
  const float* words = p.words + image * p.max_words * channels;
  const Scalars by_word{words, channels, 1}, by_channel{words, 1, channels};
  float* const features = scratch;
  float* const weights = features + round_up(channels, 16) * kCpuRow;
  float* const gradient = weights + round_up(p.max_words, 16) * kCpuRow;
  float* const score_gradient = gradient + round_up(channels, 16) * kCpuRow;
  float* const sums = score_gradient + round_up(p.max_words, 16) * kCpuRow;
  if (kBackward) {
    std::memset(sums, 0, length * channels * sizeof(Vec));
  } else if (p.weights.data) {
    std::memset(weights, 0, p.max_words * kCpuRow * sizeof(float));
  }

  const Range blocks = share_of(ceil_div(p.pixels, kCpuBlock), item % p.slices, p.slices);
  for (int64_t index = blocks.begin; index < blocks.end; ++index) {
    const int64_t first = index * kCpuBlock, count = smaller(kCpuBlock, p.pixels - first);
    const Block block{image, first, count, round_up(count, kVectors * kLanes)};
    const Block next{image, first + count, smaller(kCpuBlock, p.pixels - first - count), 0};
    const Planes& result = kBackward ? p.features_gradient : p.context;
    stage<T>(p.features, channels, block, features);
    mix_rows(by_word, length, channels, features, block, weights,
             prefetcher<T>(result, channels, block));
    const Prefetcher next_features = prefetcher<T>(p.features, channels, next);
    softmax_down({weights, kCpuRow}, length, block.padded, {weights, kCpuRow});
    if constexpr (kBackward) {
      stage<T>(p.context, channels, block, gradient);
      const Prefetcher next_gradient = prefetcher<T>(p.context, channels, next);
      if (p.weights.data) {
        stage<T>(p.weights, length, block, score_gradient);
        mix_rows<true>(by_word, length, channels, gradient, block, score_gradient, next_gradient);
      } else {
        mix_rows(by_word, length, channels, gradient, block, score_gradient, next_gradient);
      }
      softmax_down_backward({weights, kCpuRow}, length, block.padded, {score_gradient, kCpuRow});
      add_outer_products(weights, length, gradient, channels, block, sums);
      add_outer_products(score_gradient, length, features, channels, block, sums);
      mix_rows(by_channel, channels, length, score_gradient, block, features, next_features);
      write_back<T>(features, channels, block, result);
    } else {
      mix_rows(by_channel, channels, length, weights, block, features, next_features);
      write_back<T>(features, channels, block, result);
      if (p.weights.data) write_back<T>(weights, p.max_words, block, p.weights);
    }
  }

  if constexpr (kBackward) {
    float* target = p.words_gradient + item * p.max_words * channels;
    for (int64_t i = 0; i < length * channels; ++i) target[i] = sum_lanes(load(sums + i * kLanes));
  }
}

}  // namespace attention_kernel

void attend(const attention::Problem& p, int64_t item, float* scratch) {
  DGM_WITH_TYPE(p.dtype, attention_kernel::run_item<T, false>(p, item, scratch))
}

void attend_backward(const attention::Problem& p, int64_t item, float* scratch) {
  DGM_WITH_TYPE(p.dtype, attention_kernel::run_item<T, true>(p, item, scratch))
}
