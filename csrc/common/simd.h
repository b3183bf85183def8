// Vectors of DGM_LANES floats, on the compiler's vector extensions. Included by isa_kernels.h.

#define DGM_INLINE inline __attribute__((always_inline))
#define DGM_UNROLL _Pragma("GCC unroll 16")

constexpr int kLanes = DGM_LANES;
typedef float Vec __attribute__((vector_size(4 * DGM_LANES)));
typedef float LooseVec __attribute__((vector_size(4 * DGM_LANES), aligned(4)));
typedef uint32_t Bits __attribute__((vector_size(4 * DGM_LANES)));
typedef uint16_t HalfBits __attribute__((vector_size(2 * DGM_LANES)));

DGM_INLINE Vec splat(float value) { return value - Vec{}; }
DGM_INLINE Vec maximum(Vec a, Vec b) { return a > b ? a : b; }  // b, where either is NaN

DGM_INLINE Vec load(const float* source) { return *reinterpret_cast<const LooseVec*>(source); }
DGM_INLINE void store(float* target, Vec value) { *reinterpret_cast<LooseVec*>(target) = value; }

DGM_INLINE Vec load(const BFloat16* source) {
  HalfBits bits;
  std::memcpy(&bits, source, sizeof bits);
  return (Vec)(__builtin_convertvector(bits, Bits) << 16);
}

DGM_INLINE void store(BFloat16* target, Vec value) {
  const Bits bits = (Bits)value, nearest_even = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
  const HalfBits half =
      __builtin_convertvector(value == value ? nearest_even : Bits{} + 0x7fc0, HalfBits);
  std::memcpy(static_cast<void*>(target), &half, sizeof half);
}

// The first `count` lanes; the rest are zero.
template <typename T>
DGM_INLINE Vec load_each(const T* source, int64_t count) {
  float values[kLanes] = {};
  for (int64_t lane = 0; lane < count; ++lane) values[lane] = source[lane];
  return load(values);
}

template <typename T>
DGM_INLINE void store_each(T* target, Vec value, int64_t count) {
  DGM_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
    if (lane < count) target[lane] = float(value[lane]);
  }
}

#if defined(DGM_MASKED_MOVES) && DGM_LANES == 16
DGM_INLINE __mmask16 first_lanes(int64_t count) { return count > 0 ? (1u << count) - 1 : 0; }

DGM_INLINE Vec load_each(const float* source, int64_t count) {
  return (Vec)_mm512_maskz_loadu_ps(first_lanes(count), source);
}

DGM_INLINE void store_each(float* target, Vec value, int64_t count) {
  _mm512_mask_storeu_ps(target, first_lanes(count), (__m512)value);
}
#elif defined(DGM_MASKED_MOVES)  // AVX2's masked store is slow on AMD's cores
DGM_INLINE Vec load_each(const float* source, int64_t count) {
  const __m256i lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
  return (Vec)_mm256_maskload_ps(source, _mm256_cmpgt_epi32(_mm256_set1_epi32(count), lanes));
}
#endif

DGM_INLINE Vec load(const Half* source) { return load_each(source, kLanes); }
DGM_INLINE void store(Half* target, Vec value) { store_each(target, value, kLanes); }

// Loads and stores that touch at most `count` elements.
template <typename T>
DGM_INLINE Vec load(const T* source, int64_t count) {
  return count >= kLanes ? load(source) : load_each(source, count);
}

template <typename T>
DGM_INLINE void store(T* target, Vec value, int64_t count) {
  count >= kLanes ? store(target, value) : store_each(target, value, count);
}

DGM_INLINE void add_to(float* target, Vec value, int64_t count = kLanes) {
  store(target, load(target, count) + value, count);
}

DGM_INLINE float sum_lanes(Vec value) {
  typedef float Four __attribute__((vector_size(16)));
  Four parts[kLanes / 4];
  std::memcpy(parts, &value, sizeof value);
  DGM_UNROLL for (int part = 1; part < kLanes / 4; ++part) parts[0] += parts[part];
  return (parts[0][0] + parts[0][2]) + (parts[0][1] + parts[0][3]);
}

DGM_INLINE float max_lane(Vec value) {
  float peak = value[0];
  DGM_UNROLL for (int lane = 1; lane < kLanes; ++lane) peak =
      value[lane] > peak ? value[lane] : peak;
  return peak;
}

DGM_INLINE Vec lane_numbers() {
  Vec numbers{};
  DGM_UNROLL for (int lane = 0; lane < kLanes; ++lane) numbers[lane] = lane;
  return numbers;
}

DGM_INLINE Vec square_root(Vec value) {
  float roots[kLanes];
  _Pragma("omp simd") for (int lane = 0; lane < kLanes; ++lane) roots[lane] =
      __builtin_sqrtf(value[lane]);
  return load(roots);
}

// e^x for x up to 87, to about 1e-7·(1 + |x|) relative. Zero below -60: later products never become
// denormal, which is slow.
DGM_INLINE Vec exponential(Vec x) {
  constexpr float kRounder = 0x1.8p23f;  // adding it leaves the nearest integer in the low bits
  const Vec power = x * 1.44269504f, shifted = power + kRounder, r = power - (shifted - kRounder);
  Vec series = r * 0.00132647273f + 0.00967151305f;  // a minimax fit of 2^r on [-½, ½]
  series = series * r + 0.0555073375f;
  series = series * r + 0.240222421f;
  series = series * r + 0.693146978f;
  series = series * r + 1.f;
  const Vec two_to_n = (Vec)(((Bits)shifted << 23) + 0x3f800000);
  return x < -60.f ? Vec{} : series * two_to_n;
}

DGM_INLINE Vec sigmoid(Vec x) { return 1.f / (1.f + exponential(-maximum(splat(-60.f), x))); }

// Within each four lanes, alternates the low (or high) halves of two vectors.
struct Interleave {
  static constexpr int source(int lane, int high) {
    return lane / 4 * 4 + high * 2 + lane % 4 / 2 + lane % 2 * kLanes;
  }
};

// Of two rows of a square matrix, `Step` apart, swaps the off-diagonal Step×Step blocks.
template <int Step>
struct SwapBlocks {
  static constexpr int source(int lane, int high) {
    return (lane & ~Step) + high * Step + (lane & Step ? kLanes : 0);
  }
};

template <typename Pattern, int High, int... Lane>
DGM_INLINE Vec shuffle(Vec a, Vec b, std::integer_sequence<int, Lane...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, Pattern::source(Lane, High)...);
#else
  return __builtin_shuffle(a, b, Bits{Pattern::source(Lane, High)...});
#endif
}

template <typename Pattern, int Step>
DGM_INLINE void shuffle_rows(Vec (&rows)[kLanes]) {
  constexpr auto lanes = std::make_integer_sequence<int, kLanes>{};
  DGM_UNROLL for (int row = 0; row < kLanes; ++row) {
    if (row & Step) continue;
    const Vec a = rows[row], b = rows[row + Step];
    rows[row] = shuffle<Pattern, 0>(a, b, lanes);
    rows[row + Step] = shuffle<Pattern, 1>(a, b, lanes);
  }
}

// Transposes a kLanes×kLanes square.
template <typename From, typename To>
DGM_INLINE void copy_transposed(const From* source, int64_t from_stride, To* target,
                                int64_t to_stride) {
  Vec rows[kLanes];
  DGM_UNROLL for (int row = 0; row < kLanes; ++row) rows[row] = load(source + row * from_stride);
  shuffle_rows<Interleave, 2>(rows);
  shuffle_rows<Interleave, 1>(rows);
  if constexpr (kLanes > 4) shuffle_rows<SwapBlocks<4>, 4>(rows);
  if constexpr (kLanes > 8) shuffle_rows<SwapBlocks<8>, 8>(rows);
  DGM_UNROLL for (int row = 0; row < kLanes; ++row) store(target + row * to_stride, rows[row]);
}

// The same for a source of which only `rows` × `columns` may exist. The rest reads as zero.
template <typename From>
DGM_INLINE void copy_transposed(const From* source, int64_t from_stride, int64_t rows,
                                int64_t columns, float* target, int64_t to_stride) {
  if (rows >= kLanes && columns >= kLanes) {
    return copy_transposed(source, from_stride, target, to_stride);
  }
  float square[kLanes][kLanes];
  for (int row = 0; row < kLanes; ++row) {
    store(square[row], load(source + row * from_stride, row < rows ? columns : 0));
  }
  copy_transposed(square[0], kLanes, target, to_stride);
}
