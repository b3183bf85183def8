// The norm and what follows it, on a GPU, for channels-last rows in any of the three types.
// A thread keeps to four output channels, so their coefficients stay in its registers.
// Sums are taken in a fixed order.
#pragma once

#include <cmath>

#include "common/cuda_pack.cuh"
#include "common/cuda_reduce.cuh"

namespace dgm::gated_norm::gpu {

constexpr int kThreads = 256, kPack = 4, kRowsInFlight = 4;

// With z = (input − mean) / √(variance + ε), the norm is y = weight·z + bias. If `gated`, y's
// second half gates its first. Then `skip` is added, and negative results are multiplied by
// `slope`. Backward takes at most one of these three.
struct Problem {
  Dtype dtype;
  int64_t rows, width;  // of the output; a multiple of kPack
  bool gated;
  float slope, epsilon;
  const void *input, *skip;    // `skip` may be null
  const void* gradient;        // the output's; null in the forward direction
  void* result;                // the output, or the input's gradient
  const float *weight, *bias;  // with no weight, y = input + bias
  float *mean, *variance, *weight_gradient, *bias_gradient;
  float* partial;  // [2, channels, slices]

  C10_HOST_DEVICE int64_t channels() const { return (1 + gated) * width; }
  // A block is `lanes` threads across and `depth` rows down, and `groups` blocks span a row.
  C10_HOST_DEVICE int groups() const { return ceil_div(width / kPack, 64); }
  C10_HOST_DEVICE int lanes() const { return ceil_div(width / kPack, groups()); }
  C10_HOST_DEVICE int depth() const { return kThreads / lanes(); }
  C10_HOST_DEVICE int slices() const {
    return smaller(ceil_div(rows, 2 * kRowsInFlight * depth()), ceil_div(1056, groups()));
  }
};

template <typename T, int kHalves>
struct Thread {
  using Four = Pack<T, kPack>;
  using Values = float[kHalves][kPack];
  struct Row {
    Four input[kHalves], other;  // the skip, or the output's gradient
  };

  const Problem& p;
  const int lane = threadIdx.x % p.lanes(), level = threadIdx.x / p.lanes();
  const int slice = blockIdx.x / p.groups();
  const int64_t column = (blockIdx.x % p.groups() * p.lanes() + lane) * kPack;
  const bool active = level < p.depth() && column < p.width;
  Values mean = {}, precision = {}, weight = {}, bias = {};

  // visit(half, element, channel)
  template <typename Visit>
  __device__ __forceinline__ void for_each_channel(const Visit& visit) const {
#pragma unroll
    for (int n = 0; n < kHalves * kPack; ++n) {
      visit(n / kPack, n % kPack, n / kPack * p.width + column + n % kPack);
    }
  }

  __device__ __forceinline__ void load_coefficients() {
    for_each_channel([&](int h, int e, int64_t c) {
      mean[h][e] = p.weight ? p.mean[c] : 0.f;
      precision[h][e] = p.weight ? 1 / sqrtf(p.variance[c] + p.epsilon) : 1.f;
      weight[h][e] = p.weight ? p.weight[c] : 1.f;
      bias[h][e] = p.bias[c];
    });
  }

  __device__ __forceinline__ int64_t place(int64_t row, int halves, int half) const {
    return ((row * halves + half) * p.width + column) / kPack;
  }

  // visit(row's number, row), for this thread's rows
  template <typename Visit>
  __device__ __forceinline__ void for_each_row(const void* other, const Visit& visit) const {
    const Range rows = share_of(p.rows, slice, p.slices());
    const int step = p.depth();
    for (int64_t first = rows.begin + level; first < rows.end; first += kRowsInFlight * step) {
      Row loaded[kRowsInFlight] = {};
#pragma unroll
      for (int i = 0; i < kRowsInFlight; ++i) {
        const int64_t row = smaller(first + i * step, rows.end - 1);
#pragma unroll
        for (int h = 0; h < kHalves; ++h) {
          loaded[i].input[h] = static_cast<const Four*>(p.input)[place(row, kHalves, h)];
        }
        if (other) loaded[i].other = static_cast<const Four*>(other)[place(row, 1, 0)];
      }
#pragma unroll
      for (int i = 0; i < kRowsInFlight; ++i) {
        if (first + i * step < rows.end) visit(first + i * step, loaded[i]);
      }
    }
  }

  __device__ __forceinline__ void normalise(const Row& row, Values& z, Values& y) const {
    for_each_channel([&](int h, int e, int64_t) {
      z[h][e] = (float(row.input[h].elements[e]) - mean[h][e]) * precision[h][e];
      y[h][e] = weight[h][e] * z[h][e] + bias[h][e];
    });
  }

  __device__ __forceinline__ static float sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }

  __device__ __forceinline__ void differentiate(const Row& row, Values& z, Values& of_y) const {
    Values y;
    normalise(row, z, y);
#pragma unroll
    for (int e = 0; e < kPack; ++e) {
      const float gradient = float(row.other.elements[e]);
      if constexpr (kHalves == 2) {
        const float gate = sigmoid(y[1][e]);
        of_y[0][e] = gradient * gate;
        of_y[1][e] = of_y[0][e] * y[0][e] * (1 - gate);
      } else {
        of_y[0][e] = y[0][e] > 0 ? gradient : p.slope * gradient;
      }
    }
  }
};

// Forward: Σ d and Σ d², with d measured from the first row, which avoids cancellation.
// Backward: Σ g and Σ g·z, with g the gradient of y.
template <typename T, int kHalves, bool kBackward>
__global__ void __launch_bounds__(kThreads) sums_kernel(const Problem p) {
  using Own = Thread<T, kHalves>;
  __shared__ float sums[2 * kHalves * kPack][kThreads];
  Own own{p};
  typename Own::Values first = {}, second = {};
  if (own.active) {
    if constexpr (kBackward) {
      own.load_coefficients();
    } else {
      own.for_each_channel([&](int h, int e, int64_t c) {
        own.mean[h][e] = float(static_cast<const T*>(p.input)[c]);
      });
    }
    own.for_each_row(kBackward ? p.gradient : nullptr, [&](int64_t, const typename Own::Row& row) {
      typename Own::Values z, g;
      if constexpr (kBackward) own.differentiate(row, z, g);
      own.for_each_channel([&](int h, int e, int64_t) {
        if constexpr (!kBackward)
          z[h][e] = g[h][e] = float(row.input[h].elements[e]) - own.mean[h][e];
        first[h][e] += g[h][e];
        second[h][e] += g[h][e] * z[h][e];
      });
    });
  }
  own.for_each_channel([&](int h, int e, int64_t) {
    sums[h * kPack + e][threadIdx.x] = first[h][e];
    sums[(kHalves + h) * kPack + e][threadIdx.x] = second[h][e];
  });
  __syncthreads();
  const int lanes = p.lanes(), depth = p.depth();
  for (int n = own.level; own.active && n < 2 * kHalves * kPack; n += depth) {
    float total = 0;
    for (int level = 0; level < depth; ++level) total += sums[n][level * lanes + own.lane];
    p.partial[(n / kPack * p.width + own.column + n % kPack) * p.slices() + own.slice] = total;
  }
}

// A warp totals one channel.
template <typename T>
__global__ void __launch_bounds__(32) totals_kernel(const Problem p) {
  const int64_t c = blockIdx.x, slices = p.slices();
  float first = 0, second = 0;
  for (int slice = threadIdx.x; slice < slices; slice += 32) {
    first += p.partial[c * slices + slice];
    second += p.partial[(p.channels() + c) * slices + slice];
  }
  first = warp_sum(first), second = warp_sum(second);
  if (threadIdx.x > 0) return;
  if (p.gradient) {
    p.bias_gradient[c] = first, p.weight_gradient[c] = second;
  } else {
    const float drift = first / p.rows, variance = second / p.rows - drift * drift;
    p.mean[c] = float(static_cast<const T*>(p.input)[c]) + drift;
    p.variance[c] = variance < 0 ? 0.f : variance;
  }
}

template <typename T, int kHalves>
__global__ void __launch_bounds__(kThreads) output_kernel(const Problem p) {
  using Own = Thread<T, kHalves>;
  Own own{p};
  if (!own.active) return;
  own.load_coefficients();
  own.for_each_row(p.skip, [&](int64_t number, const typename Own::Row& row) {
    typename Own::Values z, y;
    typename Own::Four out;
    own.normalise(row, z, y);
#pragma unroll
    for (int e = 0; e < kPack; ++e) {
      const float gate = kHalves == 2 ? Own::sigmoid(y[kHalves - 1][e]) : 1.f;
      const float value = y[0][e] * gate + float(row.other.elements[e]);
      out.elements[e] = T(value > 0 ? value : p.slope * value);
    }
    static_cast<typename Own::Four*>(p.result)[own.place(number, 1, 0)] = out;
  });
}

template <typename T, int kHalves>
__global__ void __launch_bounds__(kThreads) input_gradient_kernel(const Problem p) {
  using Own = Thread<T, kHalves>;
  Own own{p};
  if (!own.active) return;
  own.load_coefficients();
  typename Own::Values mean_g, mean_gz;
  own.for_each_channel([&](int h, int e, int64_t c) {
    mean_g[h][e] = p.bias_gradient[c] / p.rows, mean_gz[h][e] = p.weight_gradient[c] / p.rows;
  });
  own.for_each_row(p.gradient, [&](int64_t number, const typename Own::Row& row) {
    typename Own::Values z, g;
    typename Own::Four out[kHalves];
    own.differentiate(row, z, g);
    own.for_each_channel([&](int h, int e, int64_t) {
      const float centred = g[h][e] - mean_g[h][e] - z[h][e] * mean_gz[h][e];
      out[h].elements[e] = T(own.weight[h][e] * own.precision[h][e] * centred);
    });
#pragma unroll
    for (int h = 0; h < kHalves; ++h) {
      static_cast<typename Own::Four*>(p.result)[own.place(number, kHalves, h)] = out[h];
    }
  });
}

template <typename T, int kHalves>
void launch_typed(const Problem& p, cudaStream_t stream) {
  const unsigned blocks = p.groups() * p.slices();
  const auto sums = p.gradient ? sums_kernel<T, kHalves, true> : sums_kernel<T, kHalves, false>;
  const auto last = p.gradient ? input_gradient_kernel<T, kHalves> : output_kernel<T, kHalves>;
  if (p.weight) {
    DGM_LAUNCH(sums, blocks, kThreads, stream, p);
    DGM_LAUNCH(totals_kernel<T>, unsigned(p.channels()), 32, stream, p);
  }
  DGM_LAUNCH(last, blocks, kThreads, stream, p);
}

inline void launch(const Problem& p, cudaStream_t stream) {
  DGM_WITH_TYPE(p.dtype, p.gated ? launch_typed<T, 2>(p, stream) : launch_typed<T, 1>(p, stream))
}

}  // namespace dgm::gated_norm::gpu
