// Vectors of DGM_LANES floats, on the compiler's vector extensions. Included by isa_kernels.h.

#define DGM_INLINE inline __attribute__((always_inline))
#define DGM_UNROLL _Pragma("GCC unroll 16")

constexpr int kLanes = DGM_LANES;
typedef float Vec __attribute__((vector_size(4 * DGM_LANES)));
typedef uint32_t Bits __attribute__((vector_size(4 * DGM_LANES)));
typedef uint16_t HalfBits __attribute__((vector_size(2 * DGM_LANES)));

DGM_INLINE Vec splat(float value) { return value - Vec{}; }
DGM_INLINE Vec maximum(Vec a, Vec b) { return a > b ? a : b; }  // b, where either is NaN

DGM_INLINE Vec load(const float* source) {
  Vec value;
  std::memcpy(&value, source, sizeof value);
  return value;
}

DGM_INLINE void store(float* target, Vec value) { std::memcpy(target, &value, sizeof value); }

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

DGM_INLINE float sum_lanes(Vec value) {
  float sum = 0;
  DGM_UNROLL for (int lane = 0; lane < kLanes; ++lane) sum += value[lane];
  return sum;
}

// e^x for x up to 87, to 3e-7 relative. Zero below -60: later products never become denormal,
// which is slow.
DGM_INLINE Vec exponential(Vec x) {
  constexpr float kRounder = 0x1.8p23f;  // adding it leaves the nearest integer in the low bits
  const Vec shifted = x * 1.44269504f + kRounder, n = shifted - kRounder;
  const Vec r = x - n * 0.693359375f + n * 2.12194440e-4f;
  Vec series = r * (1.f / 720) + 1.f / 120;
  series = series * r + 1.f / 24;
  series = series * r + 1.f / 6;
  series = series * r + 0.5f;
  series = series * r + 1.f;
  series = series * r + 1.f;
  const Vec two_to_n = (Vec)(((Bits)shifted << 23) + 0x3f800000);
  return x < -60.f ? Vec{} : series * two_to_n;
}

DGM_INLINE Vec sigmoid(Vec x) { return 1.f / (1.f + exponential(-maximum(splat(-60.f), x))); }

// Of two rows of a square matrix, `Step` apart, swaps the off-diagonal Step×Step blocks.
template <int Step, int... Lane>
DGM_INLINE void swap_blocks(Vec& upper, Vec& lower, std::integer_sequence<int, Lane...>) {
  const Vec a = upper, b = lower;
#if defined(__clang__)
  upper = __builtin_shufflevector(a, b, (Lane & Step ? kLanes + Lane - Step : Lane)...);
  lower = __builtin_shufflevector(a, b, (Lane & Step ? kLanes + Lane : Lane + Step)...);
#else
  upper = __builtin_shuffle(a, b, Bits{(Lane & Step ? kLanes + Lane - Step : Lane)...});
  lower = __builtin_shuffle(a, b, Bits{(Lane & Step ? kLanes + Lane : Lane + Step)...});
#endif
}

template <int Step = 1>
DGM_INLINE void transpose(Vec (&rows)[kLanes]) {
  DGM_UNROLL for (int row = 0; row < kLanes; ++row) {
    if (row & Step) continue;
    swap_blocks<Step>(rows[row], rows[row + Step], std::make_integer_sequence<int, kLanes>{});
  }
  if constexpr (2 * Step < kLanes) transpose<2 * Step>(rows);
}
