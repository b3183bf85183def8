// DAMSM's CUDA kernel. A fixed number of blocks each take image-caption pairs in turn, in a
// workspace of their own, so memory does not grow with the batch. Backward sums with atomics.
#pragma once

#include "common/cuda_reduce.cuh"
#include "damsm_scores/problem.h"

namespace dgm::damsm::gpu {

constexpr int kThreads = 256, kWarps = kThreads / 32, kMaxBlocks = 264;

struct Matrix {
  const float* data;
  int64_t row_stride, column_stride;

  __device__ Matrix transposed() const { return {data, column_stride, row_stride}; }
};

// target[i][k] = source[first + i][k0 + k], read along whichever axis is contiguous.
template <int Rows, int Depth>
__device__ void load_tile(float (&target)[Rows][Depth + 1], Matrix source, int64_t rows,
                          int64_t depth, int64_t first, int64_t k0) {
  for (int n = threadIdx.x; n < Rows * Depth; n += kThreads) {
    const bool along_depth = source.column_stride == 1;
    const int i = along_depth ? n / Depth : n % Rows, k = along_depth ? n % Depth : n / Rows;
    const int64_t at = (first + i) * source.row_stride + (k0 + k) * source.column_stride;
    target[i][k] = first + i < rows && k0 + k < depth ? source.data[at] : 0.f;
  }
}

struct Tiles {
  static constexpr int kRows = 24, kColumns = 128, kDepth = 32;
  float a[kRows][kDepth + 1], b[kColumns][kDepth + 1];
};

// The whole block calls emit(i, j, (a · b)[i][j]), with a barrier before and after.
template <typename Emit>
__device__ void product(Tiles& tiles, Matrix a, Matrix b, int64_t rows, int64_t columns,
                        int64_t depth, Emit emit) {
  constexpr int kDown = Tiles::kRows / kWarps, kAcross = Tiles::kColumns / 32;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  for (int64_t top = 0; top < rows; top += Tiles::kRows) {
    for (int64_t left = 0; left < columns; left += Tiles::kColumns) {
      float sums[kDown * kAcross] = {};
      for (int64_t k0 = 0; k0 < depth; k0 += Tiles::kDepth) {
        __syncthreads();
        load_tile<Tiles::kRows, Tiles::kDepth>(tiles.a, a, rows, depth, top, k0);
        load_tile<Tiles::kColumns, Tiles::kDepth>(tiles.b, b.transposed(), columns, depth, left,
                                                  k0);
        __syncthreads();
        const int count = smaller(Tiles::kDepth, depth - k0);
        for (int k = 0; k < count; ++k) {
#pragma unroll
          for (int n = 0; n < kDown * kAcross; ++n) {
            sums[n] +=
                tiles.a[warp + n / kAcross * kWarps][k] * tiles.b[lane + n % kAcross * 32][k];
          }
        }
      }
#pragma unroll
      for (int n = 0; n < kDown * kAcross; ++n) {
        const int64_t i = top + warp + n / kAcross * kWarps, j = left + lane + n % kAcross * 32;
        if (i < rows && j < columns) emit(i, j, sums[n]);
      }
    }
  }
  __syncthreads();
}

C10_HOST_DEVICE inline int64_t workspace_size(const Problem& p) {
  return p.max_words * (3 * p.regions + p.dimensions + kWordFloats);
}

// One image against one caption. Matrices by word are [length, R] or [length, D].
struct Pair {
  const Problem& p;
  Tiles& tiles;
  const int64_t image, caption, length;
  float* const scores;  // S, and later dS
  const int64_t R = p.regions, D = p.dimensions;
  float* const shares = scores + p.max_words * R;
  float* const alpha = shares + p.max_words * R;
  float* const contexts = alpha + p.max_words * R;
  Word* const words = reinterpret_cast<Word*>(contexts + p.max_words * D);
  const Matrix regions{p.region_codes + image * R * D, D, 1};
  const Matrix codes{p.word_codes + caption * p.max_words * D, D, 1};

  __device__ void attend() const {
    product(tiles, codes, regions.transposed(), length, R, D,
            [&](int64_t l, int64_t r, float value) { scores[l * R + r] = value; });
    for (int64_t r = threadIdx.x; r < R; r += kThreads) {
      float peak = -INFINITY, total = 0;
      for (int64_t l = 0; l < length; ++l) peak = fmaxf(peak, scores[l * R + r]);
      for (int64_t l = 0; l < length; ++l)
        total += shares[l * R + r] = __expf(scores[l * R + r] - peak);
      for (int64_t l = 0; l < length; ++l) shares[l * R + r] /= total;
    }
    __syncthreads();
    const int lane = threadIdx.x % 32;
    for (int64_t l = threadIdx.x / 32; l < length; l += kWarps) {
      float peak = -INFINITY;
      for (int64_t r = lane; r < R; r += 32) peak = fmaxf(peak, p.gamma1 * shares[l * R + r]);
      peak = warp_max(peak);
      for (int64_t r = lane; r < R; r += 32)
        alpha[l * R + r] = __expf(p.gamma1 * shares[l * R + r] - peak);
    }
    product(tiles, {alpha, R, 1}, regions, length, D, R,
            [&](int64_t l, int64_t k, float value) { contexts[l * D + k] = value; });
    for (int64_t l = threadIdx.x / 32; l < length; l += kWarps) {
      float dot = 0, context_square = 0, square = 0, mass = 0;
      for (int64_t r = lane; r < R; r += 32) mass += alpha[l * R + r];
      for (int64_t k = lane; k < D; k += 32) {
        const float c = contexts[l * D + k], w = codes.data[l * D + k];
        dot += c * w;
        context_square += c * c;
        square += w * w;
      }
      const Word word{warp_sum(dot), warp_sum(context_square), warp_sum(square), warp_sum(mass)};
      if (lane == 0) words[l] = word;
    }
    __syncthreads();
  }

  __device__ void backward() const {
    product(tiles, {contexts, D, 1}, regions.transposed(), length, R, D,
            [&](int64_t l, int64_t r, float h) {
              scores[l * R + r] =
                  p.gamma1 * alpha[l * R + r] * (words[l].a * scores[l * R + r] + words[l].b * h);
            });
    for (int64_t r = threadIdx.x; r < R; r += kThreads) {
      float mean = 0;
      for (int64_t l = 0; l < length; ++l) mean += shares[l * R + r] * scores[l * R + r];
      for (int64_t l = 0, at = r; l < length; ++l, at += R) {
        scores[at] = shares[at] * (scores[at] - mean) + words[l].a * alpha[at];
        alpha[at] *= words[l].b;
      }
    }
    product(tiles, {scores, R, 1}, regions, length, D, R, [&](int64_t l, int64_t k, float value) {
      atomicAdd(p.words_gradient + (caption * p.max_words + l) * D + k,
                value + words[l].e * codes.data[l * D + k]);
    });
    const auto to_regions = [&](int64_t r, int64_t k, float value) {
      atomicAdd(p.regions_gradient + (image * R + r) * D + k, value);
    };
    product(tiles, {scores, 1, R}, codes, R, D, length, to_regions);
    product(tiles, {alpha, 1, R}, {contexts, D, 1}, R, D, length, to_regions);
  }
};

__global__ void __launch_bounds__(kThreads) scores_kernel(const Problem p, float* workspace) {
  __shared__ Tiles tiles;
  for (int64_t index = blockIdx.x; index < p.images * p.captions; index += gridDim.x) {
    const int64_t caption = index % p.captions, length = p.lengths[caption];
    if (length < 1 || length > p.max_words) {  // it cannot raise an error here
      if (!p.words_gradient && threadIdx.x == 0) p.scores[index] = NAN;
      continue;
    }
    const Pair pair{p,       tiles,  index / p.captions,
                    caption, length, workspace + blockIdx.x * workspace_size(p)};
    pair.attend();
    if (threadIdx.x == 0) {
      const float score =
          score_caption(pair.words, length, p.gamma2, p.words_gradient ? p.scores[index] : 0);
      if (!p.words_gradient) p.scores[index] = score;
    }
    if (p.words_gradient) pair.backward();
  }
}

// `workspace` has blocks · workspace_size(p) floats.
inline void launch(const Problem& p, unsigned blocks, float* workspace, cudaStream_t stream) {
  DGM_LAUNCH(scores_kernel, blocks, kThreads, stream, p, workspace);
}

}  // namespace dgm::damsm::gpu
