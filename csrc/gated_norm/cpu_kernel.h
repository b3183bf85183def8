// The gated norm's CPU kernel. Included by isa_kernels.h.

namespace gated_norm_kernel {
using dgm::gated_norm::Problem;

constexpr int64_t kBlockRows = 32;  // summed in float32, then added to the float64 totals

// A vector of value channels, and the vector of their gates.
struct Pair {
  Vec side[2];
};

DGM_INLINE Pair load_pair(const float* source, int64_t half, int64_t count) {
  return {{load(source, count), load(source + half, count)}};
}

template <bool kBackward, bool kSums>
DGM_INLINE void run_columns(const Problem p, Range rows, int64_t c, int64_t count, double* sums) {
  const Pair centre = load_pair(p.centre + c, p.half, count);
  const Pair scale = load_pair(p.scale + c, p.half, count);
  const Pair shift = load_pair(p.shift + c, p.half, count);
  const Pair slope = load_pair(p.slope + c, p.half, count);
  const Pair offset = load_pair(p.offset + c, p.half, count);
  Pair plain{}, weighted{};
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    Pair d = load_pair(p.input + row * 2 * p.half + c, p.half, count);
    DGM_UNROLL for (int s = 0; s < 2; ++s) d.side[s] -= centre.side[s];
    const Vec value = scale.side[0] * d.side[0] + shift.side[0];
    const Vec gate = sigmoid(scale.side[1] * d.side[1] + shift.side[1]);
    Pair g = d;
    if constexpr (kBackward) {
      g.side[0] = load(p.output_gradient + row * p.half + c, count) * gate;
      g.side[1] = g.side[0] * value * (1.f - gate);
    }
    if constexpr (!kBackward && !kSums) store(p.result + row * p.half + c, value * gate, count);
    DGM_UNROLL for (int s = 0; s < 2; ++s) {
      if constexpr (kSums) {
        plain.side[s] += g.side[s];
        weighted.side[s] += g.side[s] * d.side[s];
      } else if constexpr (kBackward) {
        store(p.result + (2 * row + s) * p.half + c,
              scale.side[s] * g.side[s] + slope.side[s] * d.side[s] + offset.side[s], count);
      }
    }
  }
  if constexpr (kSums) {
    DGM_UNROLL for (int s = 0; s < 2; ++s) {
      for (int64_t lane = 0; lane < count; ++lane) {
        sums[s * p.half + c + lane] += plain.side[s][lane];
        sums[(2 + s) * p.half + c + lane] += weighted.side[s][lane];
      }
    }
  }
}

template <bool kBackward, bool kSums>
void run(const Problem& p, Range rows, double* sums) {
  for (int64_t start = rows.begin; start < rows.end; start += kBlockRows) {
    const Range block{start, smaller(start + kBlockRows, rows.end)};
    int64_t c = 0;
    for (; c + kLanes <= p.half; c += kLanes)
      run_columns<kBackward, kSums>(p, block, c, kLanes, sums);
    if (c < p.half) run_columns<kBackward, kSums>(p, block, c, p.half - c, sums);
  }
}

}  // namespace gated_norm_kernel

void gated_norm_sums(const gated_norm::Problem& p, Range rows, double* sums) {
  using gated_norm_kernel::run;
  p.output_gradient ? run<true, true>(p, rows, sums) : run<false, true>(p, rows, sums);
}

void gated_norm_apply(const gated_norm::Problem& p, Range rows) {
  using gated_norm_kernel::run;
  p.output_gradient ? run<true, false>(p, rows, nullptr) : run<false, false>(p, rows, nullptr);
}
