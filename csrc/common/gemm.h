// A register-tiled matrix product for blocks that are already in cache. Included by isa_kernels.h.

constexpr int kTileRows = kLanes == 16 ? 12 : 6;  // two vectors a row nearly fill the registers

// The left factor. Its elements are broadcast, so any strides do.
struct Scalars {
  const float* data;
  int64_t row_stride, depth_stride;
};

// A few vector-wide columns, `gap` floats apart.
template <typename Float>
struct Columns {
  Float* data;
  int64_t stride, gap;
};

template <int Rows, int Vectors, bool Accumulate>
DGM_INLINE void multiply_tile(Scalars a, Columns<const float> b, Columns<float> c, int64_t depth) {
  Vec sums[Rows][Vectors];
  DGM_UNROLL for (int row = 0; row < Rows; ++row) {
    DGM_UNROLL for (int v = 0; v < Vectors; ++v) {
      sums[row][v] = Accumulate ? load(c.data + row * c.stride + v * c.gap) : Vec{};
    }
  }
  _Pragma("GCC unroll 2") for (int64_t k = 0; k < depth; ++k) {
    Vec right[Vectors];
    DGM_UNROLL for (int v = 0; v < Vectors; ++v) right[v] = load(b.data + v * b.gap);
    DGM_UNROLL for (int row = 0; row < Rows; ++row) {
      const Vec left = splat(a.data[row * a.row_stride]);
      DGM_UNROLL for (int v = 0; v < Vectors; ++v) sums[row][v] += left * right[v];
    }
    a.data += a.depth_stride;
    b.data += b.stride;
  }
  DGM_UNROLL for (int row = 0; row < Rows; ++row) {
    DGM_UNROLL for (int v = 0; v < Vectors; ++v) {
      store(c.data + row * c.stride + v * c.gap, sums[row][v]);
    }
  }
}

struct DoNothing {
  DGM_INLINE void operator()() const {}
};

// c[rows] = (or +=) a[rows × depth] · b[depth], calling `before_tile` now and then.
template <int Vectors, bool Accumulate = false, int Rows = kTileRows, typename Hook = DoNothing>
DGM_INLINE void multiply(Scalars a, Columns<const float> b, Columns<float> c, int64_t rows,
                         int64_t depth, Hook&& before_tile = {}) {
  // A last tile of two rows would have too few sums to hide latency: 8 rows run as 4 + 4.
  for (; rows >= Rows && (Rows != 6 || Vectors > 2 || rows != 8); rows -= Rows) {
    before_tile();
    multiply_tile<Rows, Vectors, Accumulate>(a, b, c, depth);
    a.data += Rows * a.row_stride;
    c.data += Rows * c.stride;
  }
  if constexpr (Rows > 1) {
    constexpr int kFewer = Rows > 8 ? 8 : Rows > 2 ? Rows - 2 : 1;
    if (rows > 0) multiply<Vectors, Accumulate, kFewer>(a, b, c, rows, depth, before_tile);
  }
}

// Row-major floats, with rows padded to whole vectors. See `padded_stride`.
template <typename Float>
struct Rows {
  Float* data;
  int64_t stride;

  DGM_INLINE Float* operator[](int64_t row) const { return data + row * stride; }
  DGM_INLINE Scalars as_left() const { return {data, stride, 1}; }
  DGM_INLINE Scalars transposed() const { return {data, 1, stride}; }
  DGM_INLINE operator Rows<const Float>() const { return {data, stride}; }
};

// c[rows × columns] = (or +=) a[rows × depth] · b[depth × columns]. One strip of b at a time
// stays in the first-level cache. Columns are rounded up to whole vectors. `ahead` is fetched
// meanwhile.
template <bool Accumulate>
__attribute__((noinline)) void product(Scalars a, Rows<const float> b, Rows<float> c, int64_t rows,
                                       int64_t columns, int64_t depth, Prefetcher ahead = {}) {
  constexpr int64_t kMaxDepth = 320, kLongRow = 400;
  if (depth > kMaxDepth) {
    const int64_t part = ceil_div(depth, ceil_div(depth, kMaxDepth));
    for (int64_t k = 0; k < depth; k += part, a.data += part * a.depth_stride) {
      const int64_t count = smaller(part, depth - k);
      k == 0 ? product<Accumulate>(a, b, c, rows, columns, count, ahead)
             : product<true>(a, {b[k], b.stride}, c, rows, columns, count);
    }
    return;
  }
  if (ahead.runs) ahead.spread_over(ceil_div(columns, 2 * kLanes) * ceil_div(rows, kTileRows));
  for (int64_t i = 0; i < columns; i += 2 * kLanes) {
    const Columns<const float> strip{b.data + i, b.stride, kLanes};
    const Columns<float> result{c.data + i, c.stride, kLanes};
    // Long rows are too many streams for the hardware's prefetcher, so fetch the next strip here.
    int64_t b_row = 0, c_row = 0;
    const auto fetch = [&]() __attribute__((always_inline)) {
      ahead();
      if (columns < kLongRow) return;
      for (int n = 0; n < kTileRows && c_row < rows; ++n) __builtin_prefetch(c[c_row++] + i + 32);
      for (int n = 0; n < kTileRows && b_row < depth; ++n) __builtin_prefetch(b[b_row++] + i + 32);
    };
    columns - i > kLanes ? multiply<2, Accumulate>(a, strip, result, rows, depth, fetch)
                         : multiply<1, Accumulate>(a, strip, result, rows, depth, ahead);
  }
}

// target[column][row] = source[row][column], with zeros up to whole vectors along both axes.
inline void transpose(Rows<const float> source, int64_t rows, int64_t columns, Rows<float> target) {
  for (int64_t row = 0; row < rows; row += kLanes) {
    for (int64_t column = 0; column < columns; column += kLanes) {
      copy_transposed(source[row] + column, source.stride, rows - row, columns - column,
                      target[column] + row, target.stride);
    }
  }
}
