// Winograd's matrices at the points 0, 1, -1, 2, -2 and ∞ (Lavin and Gray, 2016), and their
// products with resampling. Included by cpu_kernel.h.

template <int Rows, int Cols>
struct Matrix {
  static constexpr int rows = Rows, cols = Cols;
  float at[Rows][Cols];
};

template <int Rows, int Inner, int Cols>
constexpr Matrix<Rows, Cols> operator*(Matrix<Rows, Inner> a, Matrix<Inner, Cols> b) {
  Matrix<Rows, Cols> product{};
  for (int r = 0; r < Rows; ++r)
    for (int c = 0; c < Cols; ++c)
      for (int k = 0; k < Inner; ++k) product.at[r][c] += a.at[r][k] * b.at[k][c];
  return product;
}

template <int Rows, int Cols>
constexpr Matrix<Cols, Rows> transposed(Matrix<Rows, Cols> a) {
  Matrix<Cols, Rows> result{};
  for (int r = 0; r < Rows; ++r)
    for (int c = 0; c < Cols; ++c) result.at[c][r] = a.at[r][c];
  return result;
}

constexpr Matrix<6, 6> kInput{{{4, 0, -5, 0, 1, 0},
                               {0, -4, -4, 1, 1, 0},
                               {0, 4, -4, -1, 1, 0},
                               {0, -2, -1, 2, 1, 0},
                               {0, 2, -1, -2, 1, 0},
                               {0, 4, 0, -5, 0, 1}}};
constexpr Matrix<6, 3> kFilter{{{1.f / 4, 0, 0},
                                {-1.f / 6, -1.f / 6, -1.f / 6},
                                {-1.f / 6, 1.f / 6, -1.f / 6},
                                {1.f / 24, 1.f / 12, 1.f / 6},
                                {1.f / 24, -1.f / 12, 1.f / 6},
                                {0, 0, 1}}};
constexpr Matrix<4, 6> kOutput{
    {{1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 1}}};

constexpr Matrix<6, 4> kRepeatPixels{
    {{1, 0, 0, 0}, {0, 1, 0, 0}, {0, 1, 0, 0}, {0, 0, 1, 0}, {0, 0, 1, 0}, {0, 0, 0, 1}}};
constexpr Matrix<2, 4> kSumPairs{{{1, 1, 0, 0}, {0, 0, 1, 1}}};
// Repeated pixels are zero at the point -1, and summed pairs do not depend on it.
constexpr Matrix<5, 6> kDropPoint{{{1, 0, 0, 0, 0, 0},
                                   {0, 1, 0, 0, 0, 0},
                                   {0, 0, 0, 1, 0, 0},
                                   {0, 0, 0, 0, 1, 0},
                                   {0, 0, 0, 0, 0, 1}}};

struct Plain {
  static constexpr auto input = kInput;
  static constexpr auto filter = kFilter;
  static constexpr auto output = kOutput;
};

struct Upsampling {
  static constexpr auto input = kDropPoint * kInput * kRepeatPixels;
  static constexpr auto filter = kDropPoint * kFilter;
  static constexpr auto output = kOutput * transposed(kDropPoint);
};

struct Pooling {
  static constexpr auto input = kDropPoint * kInput;
  static constexpr auto filter = Upsampling::filter;
  static constexpr auto output = kSumPairs * Upsampling::output;
};

// F(4, 2), at the points 0, 1, -1, 2 and ∞.
struct TwoTaps {
  static constexpr Matrix<5, 5> input{{{2, -1, -2, 1, 0},
                                       {0, -2, -1, 1, 0},
                                       {0, 2, -3, 1, 0},
                                       {0, -1, 0, 1, 0},
                                       {0, 2, -1, -2, 1}}};
  static constexpr Matrix<5, 2> filter{
      {{1.f / 2, 0}, {-1.f / 2, -1.f / 2}, {-1.f / 6, 1.f / 6}, {1.f / 6, 1.f / 3}, {0, 1}}};
  static constexpr Matrix<4, 5> output{
      {{1, 1, 1, 1, 0}, {0, 1, -1, 2, 0}, {0, 1, 1, 4, 0}, {0, 1, -1, 8, 1}}};
};

template <const auto& M>
constexpr auto kTransposed = transposed(M);

// Σ M[row][k] · values[k · stride]. Unrolling removes the zeros and the ones.
template <const auto& M>
DGM_INLINE Vec combine(int row, const Vec* values, int stride) {
  Vec sum{};
  bool first = true;
  DGM_UNROLL for (int k = 0; k < M.cols; ++k) {
    if (M.at[row][k] == 0) continue;
    sum = first ? M.at[row][k] * values[k * stride] : sum + M.at[row][k] * values[k * stride];
    first = false;
  }
  return sum;
}

// M · X · Mᵀ in every lane. The elements of the result lie `target_stride` apart, row by row.
template <const auto& M>
DGM_INLINE void sandwich(const float* source, int64_t row_stride, int64_t column_stride,
                         float* target, int64_t target_stride) {
  Vec half[M.cols * M.rows];
  DGM_UNROLL for (int r = 0; r < M.cols; ++r) {
    Vec line[M.cols];
    DGM_UNROLL for (int c = 0; c < M.cols; ++c) {
      line[c] = load(source + r * row_stride + c * column_stride);
    }
    DGM_UNROLL for (int c = 0; c < M.rows; ++c) half[r * M.rows + c] = combine<M>(c, line, 1);
  }
  DGM_UNROLL for (int c = 0; c < M.rows; ++c) {
    DGM_UNROLL for (int r = 0; r < M.rows; ++r) {
      store(target + (r * M.rows + c) * target_stride, combine<M>(r, half + c, M.rows));
    }
  }
}
