// Element types and integer helpers, for the host and the device.
#pragma once

#include <torch/headeronly/util/BFloat16.h>
#include <torch/headeronly/util/Half.h>

#include <cstdint>

namespace dgm {

using torch::headeronly::BFloat16;
using torch::headeronly::Half;

enum class Dtype { float32, bfloat16, float16 };

// Runs the statement with T as the C++ type of `dtype`.
#define DGM_WITH_TYPE(dtype, ...) \
  switch (dtype) {                \
    case dgm::Dtype::float32: {   \
      using T = float;            \
      __VA_ARGS__;                \
      break;                      \
    }                             \
    case dgm::Dtype::bfloat16: {  \
      using T = dgm::BFloat16;    \
      __VA_ARGS__;                \
      break;                      \
    }                             \
    case dgm::Dtype::float16: {   \
      using T = dgm::Half;        \
      __VA_ARGS__;                \
      break;                      \
    }                             \
  }

C10_HOST_DEVICE constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
C10_HOST_DEVICE constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }
C10_HOST_DEVICE constexpr int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

// A row length of an odd number of cache lines, so that a column does not crowd one cache set.
constexpr int64_t padded_stride(int64_t floats) { return round_up(floats, 16) | 16; }

struct Range {
  int64_t begin, end;
};

// The `index`th of `parts` nearly equal parts of [0, count).
C10_HOST_DEVICE constexpr Range share_of(int64_t count, int64_t index, int64_t parts) {
  return {count * index / parts, count * (index + 1) / parts};
}

}  // namespace dgm
