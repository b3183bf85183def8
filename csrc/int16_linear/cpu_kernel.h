// The 16-bit linear layer's CPU kernel. Included by isa_kernels.h.

namespace int16_kernel {
using namespace dgm::int16;

typedef int32_t Ints __attribute__((vector_size(4 * DGM_LANES)));
typedef int16_t Shorts __attribute__((vector_size(2 * DGM_LANES)));

constexpr int kVectors = kPanel / kLanes;

// Each lane holds two 16-bit integers. sum += a₀b₀ + a₁b₁.
DGM_INLINE void add_products(Ints& sum, Ints a, Ints b) {
#if defined(DGM_MASKED_MOVES) && DGM_LANES == 8
  // With intrinsics, GCC reorders the additions and spills the sums.
  Ints products;
  asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+x"(sum), "=&x"(products) : "x"(a), "x"(b));
#else
  const auto low = [](Ints pairs) { return (Ints)((Bits)pairs << 16) >> 16; };
  sum += low(a) * low(b) + (a >> 16) * (b >> 16);
#endif
}

template <int Rows>
DGM_INLINE void multiply_tile(const Product& p, int64_t panel, int64_t first_row) {
  const int64_t pairs = p.pairs;
  const int16_t* left = p.left + first_row * 2 * pairs;
  const int16_t* right = p.right + panel * pairs * 2 * kPanel;
  Ints sums[Rows][kVectors] = {};
  _Pragma("GCC unroll 2") for (int64_t k = 0; k < pairs; ++k, left += 2, right += 2 * kPanel) {
    Ints columns[kVectors];
    DGM_UNROLL for (int v = 0; v < kVectors; ++v) {
      std::memcpy(&columns[v], right + 2 * v * kLanes, sizeof(Ints));
    }
    DGM_UNROLL for (int row = 0; row < Rows; ++row) {
      int32_t pair;
      std::memcpy(&pair, left + row * 2 * pairs, sizeof pair);
      DGM_UNROLL for (int v = 0; v < kVectors; ++v) {
        add_products(sums[row][v], pair + Ints{}, columns[v]);
      }
    }
  }
  DGM_UNROLL for (int v = 0; v < kVectors; ++v) {
    const int64_t column = panel * kPanel + v * kLanes, count = p.outputs - column;
    const Vec scales = load(p.output_scales + column, count);
    const Vec bias = p.bias ? load(p.bias + column, count) : Vec{};
    DGM_UNROLL for (int row = 0; row < Rows; ++row) {
      const Vec sum = __builtin_convertvector(sums[row][v], Vec) * scales;
      store(p.result + (first_row + row) * p.outputs + column,
            sum * p.row_scales[first_row + row] + bias, count);
    }
  }
}

}  // namespace int16_kernel

void round_rows(const int16::Rounding& p, Range rows) {
  using namespace int16_kernel;
  constexpr float kRounder = 0x1.8p23f;  // adding it leaves the nearest integer in the low bits
  const int64_t padded = round_up(p.width, kPanel);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const auto at = [&](int64_t i) { return load(p.values + row * p.width + i, p.width - i); };
    // Dividing by the peak first keeps the squares in range.
    Vec peaks = splat(std::numeric_limits<float>::min()), squares{};
    for (int64_t i = 0; i < padded; i += kLanes) peaks = maximum(maximum(at(i), -at(i)), peaks);
    const float peak = max_lane(peaks), shrink = 1 / peak;
    for (int64_t i = 0; i < padded; i += kLanes) squares += (at(i) * shrink) * (at(i) * shrink);
    const float total = sum_lanes(squares), gain = kNorm / __builtin_sqrtf(total < 1 ? 1 : total);
    for (int64_t i = 0; i < padded; i += kLanes) {
      const Shorts rounded =
          __builtin_convertvector((Ints)(at(i) * shrink * gain + kRounder), Shorts);
      std::memcpy(p.integers + row * padded + i, &rounded, sizeof rounded);
    }
    p.scales[row] = peak / gain;
  }
}

void multiply_panels(const int16::Product& p, Range panels) {
  using namespace int16_kernel;
  for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
    int64_t row = 0;
    for (; row + 6 <= p.rows; row += 6) multiply_tile<6>(p, panel, row);
    for (; row + 2 <= p.rows; row += 2) multiply_tile<2>(p, panel, row);
    if (row < p.rows) multiply_tile<1>(p, panel, row);
  }
}
