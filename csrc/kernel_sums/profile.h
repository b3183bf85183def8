// Each kernel and its first two derivatives, as a function of t: the squared distance, or for the
// polynomial kernel the dot product. Included where `exponential` and `square_root` exist for V.

template <typename V>
struct Profile {
  V order[3];
};

// rates[s] is 1/σ².
template <pairs::Kind kKind, typename V>
DGM_INLINE Profile<V> profile(V t, const float* rates, int count, float dimensions) {
  using pairs::Kind;
  if constexpr (kKind == Kind::energy) {
    const V root = square_root(t), inverse = t > 0.f ? 1.f / root : V{};
    return {{-root, -0.5f * inverse, 0.25f * inverse * inverse * inverse}};
  }
  if constexpr (kKind == Kind::polynomial) {
    const float scale = 1.f / dimensions;
    const V base = t * scale + 1.f;
    return {{base * base * base, 3 * scale * base * base, 6 * scale * scale * base}};
  }
  Profile<V> sum{};
  for (int s = 0; s < count; ++s) {
    const float slope = -0.5f * rates[s];
    if constexpr (kKind == Kind::gaussian) {
      const V k = exponential(t * slope);
      sum.order[0] += k;
      sum.order[1] += slope * k;
      sum.order[2] += slope * slope * k;
    } else if constexpr (kKind == Kind::rational_quadratic) {
      const V k = 1.f / (1.f - slope * t);
      sum.order[0] += k;
      sum.order[1] += slope * k * k;
      sum.order[2] += 2 * slope * slope * k * k * k;
    } else {
      const V square = 1.f / (1.f + rates[s] * t), k = square_root(square);
      sum.order[0] += k;
      sum.order[1] += slope * k * square;
      sum.order[2] += 3 * slope * slope * k * square * square;
    }
  }
  return sum;
}

// Runs the statement with kKind as the constant for `kind`.
#define DGM_WITH_KIND(kind, ...)                     \
  switch (kind) {                                    \
    DGM_KIND_CASE(gaussian, __VA_ARGS__)             \
    DGM_KIND_CASE(rational_quadratic, __VA_ARGS__)   \
    DGM_KIND_CASE(inverse_multiquadric, __VA_ARGS__) \
    DGM_KIND_CASE(energy, __VA_ARGS__)               \
    DGM_KIND_CASE(polynomial, __VA_ARGS__)           \
  }
#define DGM_KIND_CASE(name, ...)              \
  case pairs::Kind::name: {                   \
    constexpr auto kKind = pairs::Kind::name; \
    __VA_ARGS__;                              \
    break;                                    \
  }
