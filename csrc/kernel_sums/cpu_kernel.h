// One tile of pairs on the CPU: distances, then the kernel, then the weighted sums.
// Included by isa_kernels.h.

namespace pairs_kernel {
using namespace dgm::pairs;

#include "kernel_sums/profile.h"

// Under this share of |a|² + |b|², the expansion has lost too many digits of |a − b|².
constexpr float kClose = 1.f / 128;

using Tile = Rows<float>;

void differences(const Problem& p, const Block& a, const Block& b, Tile tile) {
  for (int64_t i = 0; i < a.count; ++i) {
    Vec squares[kBlock / kLanes] = {};
    for (int64_t k = 0; k < p.dimensions; ++k) {
      const float coordinate = a.original[i * p.dimensions + k];
      DGM_UNROLL for (int v = 0; v < kBlock / kLanes; ++v) {
        const Vec gap = coordinate - load(b.columns + k * b.column_stride + v * kLanes);
        squares[v] += gap * gap;
      }
    }
    DGM_UNROLL for (int v = 0; v < kBlock / kLanes; ++v) store(tile[i] + v * kLanes, squares[v]);
  }
}

// Turns dot products into squared distances. Close pairs are measured directly, and listed.
int64_t expand(const Problem& p, const Block& a, const Block& b, Tile tile, float* close) {
  int64_t close_count = 0;
  for (int64_t i = 0; i < a.count; ++i) {
    Vec worst{};
    for (int64_t j = 0; j < b.count; j += kLanes) {
      const Vec norms = a.norms[i] + load(b.norms + j), square = norms - 2.f * load(tile[i] + j);
      store(tile[i] + j, square);
      worst = maximum(kClose * norms - square, worst);
    }
    if (!(sum_lanes(worst) > 0)) continue;
    for (int64_t j = 0; j < b.count; ++j) {
      if (!(tile[i][j] < kClose * (a.norms[i] + b.norms[j]))) continue;
      const float *from = a.original + i * p.dimensions, *to = b.original + j * p.dimensions;
      Vec squares{};
      for (int64_t k = 0; k < p.dimensions; k += kLanes) {
        const Vec gap = load(from + k, p.dimensions - k) - load(to + k, p.dimensions - k);
        squares += gap * gap;
      }
      tile[i][j] = sum_lanes(squares);
      close[close_count++] = i * kBlock + j;
    }
  }
  return close_count;
}

// Replaces each entry by scale · the kernel's derivative, and returns the sum of the kernel.
template <Kind kKind, int kDerivative>
double apply_kernel(const Problem& p, const Block& a, const Block& b, float scale, Tile tile) {
  float rates[kMaxBandwidths];
  const int count = p.bandwidth_count;
  const float dimensions = p.dimensions, columns = b.count;
  for (int s = 0; s < count; ++s) rates[s] = 1 / (p.bandwidths[s] * p.bandwidths[s]);
  double total = 0;
  for (int64_t i = 0; i < a.count; ++i) {
    const float self = p.leave_out_self ? a.first + i - b.first : -1;
    Vec sum{}, column = lane_numbers();
    for (int64_t j = 0; j < b.count; j += kLanes, column += float(kLanes)) {
      const Profile<Vec> k = profile<kKind>(load(tile[i] + j), rates, count, dimensions);
      const auto counts = (column < columns) & (column != self);
      sum += counts ? k.order[0] : Vec{};
      store(tile[i] + j, counts ? scale * k.order[kDerivative] : Vec{});
    }
    total += sum_lanes(sum);
  }
  return total;
}

// a.sums[i] += Σ_j w (a_i − b_j), and the opposite for b. The tile is read once for both.
void add_differences(const Problem& p, const Block& a, const Block& b, bool to_b, Tile tile,
                     float* by_column) {
  const int64_t stride = padded_stride(p.dimensions);
  for (int64_t k = 0; k < p.dimensions; ++k) {
    std::fill_n(by_column, kBlock, 0.f);
    for (int64_t i = 0; i < a.count; ++i) {
      const float coordinate = a.original[i * p.dimensions + k];
      Vec sum{};
      for (int64_t j = 0; j < b.count; j += kLanes) {
        const Vec pull =
            load(tile[i] + j) * (coordinate - load(b.columns + k * b.column_stride + j));
        sum += pull;
        store(by_column + j, load(by_column + j) + pull);
      }
      a.sums[i * stride + k] += sum_lanes(sum);
    }
    for (int64_t j = 0; to_b && j < b.count; ++j) b.sums[j * stride + k] -= by_column[j];
  }
}

// Adds the close pairs' gradient from their differences, and takes them out of the tile.
void add_close_pairs(const Problem& p, const Block& a, const Block& b, bool to_b, Tile tile,
                     const float* close, int64_t count) {
  const int64_t stride = padded_stride(p.dimensions);
  for (int64_t index = 0; index < count; ++index) {
    const int64_t i = int64_t(close[index]) / kBlock, j = int64_t(close[index]) % kBlock;
    const float weight = std::exchange(tile[i][j], 0.f);
    const float *from = a.original + i * p.dimensions, *to = b.original + j * p.dimensions;
    for (int64_t k = 0; k < p.dimensions; k += kLanes) {
      const Vec pull = weight * (load(to + k, p.dimensions - k) - load(from + k, p.dimensions - k));
      store(a.sums + i * stride + k, load(a.sums + i * stride + k) + pull);
      if (to_b) store(b.sums + j * stride + k, load(b.sums + j * stride + k) - pull);
    }
  }
}

void add_weight_sums(const Block& a, const Block& b, bool to_b, Tile tile, float* by_column) {
  std::fill_n(by_column, kBlock, 0.f);
  for (int64_t i = 0; i < a.count; ++i) {
    Vec sum{};
    for (int64_t j = 0; j < b.count; j += kLanes) {
      sum += load(tile[i] + j);
      store(by_column + j, load(by_column + j) + load(tile[i] + j));
    }
    a.weight_sums[i] -= sum_lanes(sum);
  }
  for (int64_t j = 0; to_b && j < b.count; ++j) b.weight_sums[j] -= by_column[j];
}

}  // namespace pairs_kernel

void pack_points(const pairs::Problem& p, const float* centre, const pairs::Block& block) {
  using namespace pairs_kernel;
  const Rows<float> rows{block.rows, padded_stride(p.dimensions)};
  for (int64_t i = 0; i < block.count; ++i) {
    Vec squares{};
    for (int64_t k = 0; k < p.dimensions; k += kLanes) {
      const int64_t left = p.dimensions - k;
      const Vec value = load(block.original + i * p.dimensions + k, left) - load(centre + k, left);
      store(rows[i] + k, value);
      squares += value * value;
    }
    block.norms[i] = sum_lanes(squares);
  }
  transpose(rows, block.count, p.dimensions, {block.columns, block.column_stride});
}

// The MMD's tiles stand for (a, b) and (b, a) at once. Its gradient is summed times n·m, which
// keeps small terms from going denormal.
double add_tile(const pairs::Problem& p, const pairs::Block& a, const pairs::Block& b,
                float* scratch) {
  using namespace pairs_kernel;
  const Tile tile{scratch, kTileStride};
  float* const by_column = tile[kBlock];
  float* const close = tile[kBlock + 1];
  const int64_t stride = padded_stride(p.dimensions);
  const Rows<const float> a_rows{a.rows, stride}, b_rows{b.rows, stride};
  int64_t close_count = 0;
  if (uses_differences(p)) {
    differences(p, a, b, tile);
  } else {
    product<false>(a_rows.as_left(), {b.columns, b.column_stride}, tile, a.count, b.count,
                   p.dimensions);
    if (p.on_distances()) close_count = expand(p, a, b, tile, close);
  }

  if (!p.is_mmd()) {
    DGM_WITH_KIND(p.kind, (p.derivative == 0   ? apply_kernel<kKind, 0>
                           : p.derivative == 1 ? apply_kernel<kKind, 1>
                                               : apply_kernel<kKind, 2>)(p, a, b, 1, tile))
    const int64_t width = padded_stride(p.width);
    product<true>(tile.as_left(), {b.sums, width}, {a.sums, width}, a.count, p.width, b.count);
    return 0;
  }

  const bool a_class = a.first >= p.split, b_class = b.first >= p.split,
             diagonal = a.first == b.first;
  const bool to_a = p.gradient_of[a_class], to_b = p.gradient_of[b_class] && !diagonal;
  const double weight = p.weight[a_class][b_class];
  const double chain = !p.on_distances() ? 2 : uses_differences(p) ? 4 : -4;
  double total = 0;
  DGM_WITH_KIND(p.kind,
                total = apply_kernel<kKind, 1>(p, a, b, -chain * weight / p.weight[0][1], tile))
  if (uses_differences(p) && (to_a || to_b)) {
    add_differences(p, a, b, to_b, tile, by_column);
  } else if (to_a || to_b) {
    add_close_pairs(p, a, b, to_b, tile, close, close_count);
    if (p.on_distances()) add_weight_sums(a, b, to_b, tile, by_column);
    if (to_a)
      product<true>(tile.as_left(), b_rows, {a.sums, stride}, a.count, p.dimensions, b.count);
    if (to_b)
      product<true>(tile.transposed(), a_rows, {b.sums, stride}, b.count, p.dimensions, a.count);
  }
  return (diagonal ? 1 : 2) * weight * total;
}
