// A register-tiled matrix product for blocks that are already in cache. Included by isa_kernels.h.

constexpr int kTileRows = kLanes == 16 ? 12 : 6;  // two vectors a row nearly fill the registers

// The left factor. Its elements are broadcast, so any strides do.
struct Scalars {
  const float* data;
  int64_t row_stride, depth_stride;
};

// One or two vector-wide columns: the second lies `gap` floats after the first.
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
  for (; rows >= Rows && (Rows != 6 || rows != 8); rows -= Rows) {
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
