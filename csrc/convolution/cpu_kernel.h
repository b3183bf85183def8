// The convolution's CPU kernel. A block of tiles is transformed, multiplied point by point and
// transformed back while it is in cache. Included by isa_kernels.h.

namespace winograd {
using namespace dgm::conv;

#include "convolution/tiles.h"
#include "convolution/transforms.h"
// It needs the transforms.
#include "convolution/filters.h"

// Transforms `channels` of the window around each tile into target[point][tile][channel].
// Lanes past the last channel hold other pixels' values, which never reach a result.
template <const auto& M, int Overlap>
void transform_windows(const Problem& p, const Images images, Margin margin, Range tiles,
                       Range channels, float* target, int64_t point_stride, int64_t tile_stride) {
  constexpr int kSize = M.cols, kStep = kSize - Overlap;
  const int64_t total = images.floats_left;
  const int64_t row_stride = images.row_stride(), column_stride = images.column_stride();
  Tile tile = tile_at(p, tiles.begin);
  for (int64_t t = tiles.begin; t < tiles.end; ++t, advance(p, tile), target += tile_stride) {
    const int64_t top = tile.row * kStep - margin.top, left = tile.column * kStep - margin.left;
    const int64_t corner = pixel_offset(images, tile.image, top, left);
    const bool inside = top >= 0 && left >= 0 && top + kSize <= images.height &&
                        left + kSize <= images.width &&
                        corner + (kSize - 1) * row_stride + kSize * column_stride + kLanes <= total;
    for (int64_t c = channels.begin; c < channels.end; c += kLanes) {
      float* out = target + c - channels.begin;
      if (inside) {
        sandwich<M>(images.data + corner + c, row_stride, column_stride, out, point_stride);
        continue;
      }
      float window[kSize][kSize][kLanes];
      for (int64_t y = 0; y < kSize; ++y) {
        const bool row_inside = uint64_t(top + y) < uint64_t(images.height);
        for (int64_t x = 0; x < kSize; ++x) {
          const int64_t at = corner + y * row_stride + x * column_stride + c;
          const bool present = row_inside && uint64_t(left + x) < uint64_t(images.width);
          store(window[y][x], present ? load(images.data + at, total - at) : Vec{});
        }
      }
      sandwich<M>(window[0][0], kSize * kLanes, kLanes, out, point_stride);
    }
  }
}

// The columns of a group, a vector apart, that hold a real channel.
struct GroupColumns {
  int64_t count, at[kGroup / kLanes];
};

DGM_INLINE GroupColumns columns_of(const FilterShape& shape, int64_t group) {
  GroupColumns columns{};
  for (int64_t column = 0; column < kGroup; column += kLanes) {
    const Range channels = shape.channels(group, column / kPanel);
    if (channels.begin + column % kPanel < channels.end) columns.at[columns.count++] = column;
  }
  return columns;
}

DGM_INLINE int64_t filter_offset(const FilterShape& shape, int64_t column) {
  return column / kPanel * shape.inputs * kPanel + column % kPanel;
}

// products[point][tile][column] = Σ over inputs of windows · filter
void multiply_group(const Problem& p, int64_t group, int64_t tiles, const float* windows,
                    float* products, Fetchers fetch) {
  const GroupColumns columns = columns_of(p.shape, group);
  const float* filter = p.filter_of(group);
  for (int64_t point = 0; point < p.shape.points; ++point, filter += p.shape.point_size()) {
    const Scalars a{windows + point * p.input_point_stride(), p.padded_inputs(), 1};
    for (int64_t i = 0; i < columns.count; i += 2) {
      const int64_t first = columns.at[i], second = columns.at[smaller(i + 1, columns.count - 1)];
      const int64_t offset = filter_offset(p.shape, first);
      const Columns<const float> b{filter + offset, kPanel,
                                   filter_offset(p.shape, second) - offset};
      const Columns<float> c{products + point * p.output_point_stride() + first, kGroup,
                             second - first};
      second > first ? multiply<2>(a, b, c, tiles, p.shape.inputs, fetch)
                     : multiply<1>(a, b, c, tiles, p.shape.inputs, fetch);
    }
  }
}

// Transforms one group's products back, and applies the bias, the skip and the activation.
template <const auto& M, Activation kActivation>
void write_group(const Problem& p, int64_t group, Range tiles, const float* products) {
  constexpr int kSize = M.rows;
  constexpr bool kGated = kActivation == Activation::glu;
  const Images out = p.output;
  const float* const skip = p.skip;
  const int64_t stride = p.output_point_stride(), first = p.shape.channels(group, 0).begin;
  const int64_t last = smaller(first + (kGated ? kPanel : kGroup), out.channels);
  Tile tile = tile_at(p, tiles.begin);
  for (int64_t t = tiles.begin; t < tiles.end; ++t, advance(p, tile), products += kGroup) {
    const int64_t top = tile.row * kSize, left = tile.column * kSize;
    const int64_t rows = smaller(kSize, out.height - top),
                  across = smaller(kSize, out.width - left);
    for (int64_t c = first; c < last; c += kLanes) {
      const int64_t count = last - c;
      float values[kSize][kSize][kLanes], gates[kSize][kSize][kLanes];
      const Vec bias = p.bias ? load(p.bias + c, count) : Vec{};
      Vec gate_bias{};
      sandwich<M>(products + c - first, M.cols * stride, stride, values[0][0], kLanes);
      if constexpr (kGated) {
        sandwich<M>(products + kPanel + c - first, M.cols * stride, stride, gates[0][0], kLanes);
        if (p.bias) gate_bias = load(p.bias + out.channels + c, count);
      }
      for (int64_t y = 0; y < rows; ++y) {
        int64_t at = pixel_offset(out, tile.image, top + y, left) + c;
        for (int64_t x = 0; x < across; ++x, at += out.column_stride()) {
          Vec value = load(values[y][x]) + bias;
          if constexpr (kGated) value *= sigmoid(load(gates[y][x]) + gate_bias);
          if (skip) value += load(skip + at, count);
          if constexpr (kActivation == Activation::relu) value = maximum(Vec{}, value);
          store(out.data + at, value, count);
        }
      }
    }
  }
}

// sums[point][input][column] = (or +=) Σ over tiles of windows · gradients
template <bool Accumulate>
void correlate_group(const Problem& p, int64_t group, int64_t tiles, const float* windows,
                     const float* gradients, float* sums, Fetchers fetch) {
  const GroupColumns columns = columns_of(p.shape, group);
  for (int64_t point = 0; point < p.shape.points; ++point, sums += p.shape.point_size()) {
    const Scalars a{windows + point * p.input_point_stride(), 1, p.padded_inputs()};
    for (int64_t i = 0; i < columns.count; i += 2) {
      const int64_t first = columns.at[i], offset = filter_offset(p.shape, first);
      const Columns<const float> b{gradients + point * p.output_point_stride() + first, kGroup,
                                   kLanes};
      const Columns<float> c{sums + offset, kPanel,
                             filter_offset(p.shape, first + kLanes) - offset};
      i + 1 < columns.count ? multiply<2, Accumulate>(a, b, c, p.shape.inputs, tiles, fetch)
                            : multiply<1, Accumulate>(a, b, c, p.shape.inputs, tiles, fetch);
    }
  }
}

template <typename Matrices, bool kFilterGradient>
void run(Problem p, Range items, float* scratch) {
  if (p.streamed.data) p.filter = scratch + p.points_size();
  float* windows = scratch;
  float* products = scratch + p.shape.points * p.input_point_stride();
  for (int64_t item = items.begin; item < items.end; ++item) {
    const int64_t slice = item % p.slices;
    const Range all = share_of(p.tiles(), slice, p.slices);
    const Range groups = share_of(p.shape.groups(), item / p.slices, p.splits);
    for (int64_t start = all.begin; start < all.end; start += p.block_tiles) {
      const Range tiles{start, smaller(start + p.block_tiles, all.end)};
      const Range next{tiles.end, smaller(tiles.end + p.block_tiles, all.end)};
      const int64_t count = tiles.end - tiles.begin;
      const int64_t rows = kFilterGradient ? p.shape.inputs : count;
      const int64_t calls = p.shape.points * ceil_div(rows, kTileRows) * (kPanel / kLanes);
      transform_windows<Matrices::input, Matrices::filter.cols - 1>(
          p, p.input, p.margin, tiles, {0, p.shape.inputs}, windows, p.input_point_stride(),
          p.padded_inputs());
      for (int64_t group = groups.begin; group < groups.end; ++group) {
        const Range part =
            share_of(next.end - next.begin, group - groups.begin, groups.end - groups.begin);
        const Range coming{next.begin + part.begin, next.begin + part.end};
        if constexpr (kFilterGradient) {
          const Range channels{group * kGroup, smaller((group + 1) * kGroup, p.shape.outputs)};
          transform_windows<kTransposed<Matrices::output>, 0>(
              p, p.output, {}, tiles, channels, products, p.output_point_stride(), kGroup);
          float* sums = p.filter_of(group, slice);
          const Fetchers fetch = group + 1 < groups.end
                                     ? fetchers<Matrices>(p, coming, tiles, group + 1, calls)
                                     : fetchers<Matrices>(p, coming, next, groups.begin, calls);
          start == all.begin
              ? correlate_group<false>(p, group, count, windows, products, sums, fetch)
              : correlate_group<true>(p, group, count, windows, products, sums, fetch);
          if (p.streamed.data) convert<true>(p, p.streamed, {group, group + 1});
        } else {
          if (p.streamed.data) convert<false>(p, p.streamed, {group, group + 1});
          multiply_group(p, group, count, windows, products,
                         fetchers<Matrices>(p, coming, tiles, group, calls));
          if (p.activation == Activation::glu) {
            write_group<Matrices::output, Activation::glu>(p, group, tiles, products);
          } else if (p.activation == Activation::relu) {
            write_group<Matrices::output, Activation::relu>(p, group, tiles, products);
          } else {
            write_group<Matrices::output, Activation::none>(p, group, tiles, products);
          }
        }
      }
    }
  }
}

}  // namespace winograd

void convolve(const conv::Problem& p, Range items, float* scratch) {
  using namespace winograd;
  if (p.scheme == Scheme::upsample_input) return run<Upsampling, false>(p, items, scratch);
  if (p.scheme == Scheme::sum_pool_output) return run<Pooling, false>(p, items, scratch);
  if (p.scheme == Scheme::two_taps) return run<TwoTaps, false>(p, items, scratch);
  run<Plain, false>(p, items, scratch);
}

void correlate(const conv::Problem& p, Range items, float* scratch) {
  using namespace winograd;
  if (p.scheme == Scheme::upsample_input) return run<Upsampling, true>(p, items, scratch);
  if (p.scheme == Scheme::two_taps) return run<TwoTaps, true>(p, items, scratch);
  run<Plain, true>(p, items, scratch);
}

void pack_filter(const conv::Problem& p, conv::Weights weights, Range groups) {
  winograd::convert<false>(p, weights, groups);
}

void unpack_gradient(const conv::Problem& p, conv::Weights weights, Range groups) {
  winograd::convert<true>(p, weights, groups);
}
