// From weights to the kernel's filter, and from its sums back. Included by cpu_kernel.h.

// Calls visit(weight, input, tap, lane) for a block of weights, reading along cache lines.
template <int Taps, typename Visit>
DGM_INLINE void for_each_weight(Weights w, Range channels, Range inputs, Visit visit) {
  const int64_t lanes = channels.end - channels.begin, count = inputs.end - inputs.begin;
  for (int tap = 0; tap < Taps * Taps; ++tap) {
    float* first = w.data + channels.begin * w.output_stride + inputs.begin * w.input_stride +
                   tap / Taps * w.row_stride + tap % Taps * w.column_stride;
    const auto one = [&](int64_t i, int64_t lane) __attribute__((always_inline)) {
      visit(first[lane * w.output_stride + i * w.input_stride], i, tap, lane);
    };
    if (w.input_stride < w.output_stride) {
      for (int64_t lane = 0; lane < lanes; ++lane)
        for (int64_t i = 0; i < count; ++i) one(i, lane);
    } else {
      for (int64_t i = 0; i < count; ++i)
        for (int64_t lane = 0; lane < lanes; ++lane) one(i, lane);
    }
  }
}

// A panel's points lie a power of two apart, in one cache set, so they pass through this buffer.
template <const auto& M>
struct Block {
  static constexpr int kTaps = M.cols, kPoints = M.rows * M.rows, kStride = (kPanel + 1) * kPanel;
  float weights[kPanel][kTaps * kTaps][kPanel], points[kPoints][kStride];

  DGM_INLINE void pack(const Problem& p, Weights source, Range channels, Range inputs,
                       float* panel) {
    for_each_weight<kTaps>(source, channels, inputs,
                           [&](float w, int64_t i, int tap, int64_t c) { weights[i][tap][c] = w; });
    const int64_t size = (inputs.end - inputs.begin) * kPanel;
    for (int64_t at = 0; at < size; at += kLanes) {
      sandwich<M>(weights[at / kPanel][0] + at % kPanel, kTaps * kPanel, kPanel, points[0] + at,
                  kStride);
    }
    for (int point = 0; point < kPoints; ++point, panel += p.shape.point_size()) {
      for (int64_t at = 0; at < size; at += kLanes) store(panel + at, load(points[point] + at));
    }
  }

  // Lanes past the last channel hold stale values, which never reach a weight.
  DGM_INLINE void unpack(const Problem& p, Weights target, Range channels, Range inputs,
                         const float* panel) {
    const int64_t size = (inputs.end - inputs.begin) * kPanel;
    const int64_t slice_size = p.shape.groups() * p.shape.group_size();
    for (int point = 0; point < kPoints; ++point, panel += p.shape.point_size()) {
      for (int64_t at = 0; at < size; at += kLanes) {
        Vec sum = load(panel + at);
        for (int64_t slice = 1; slice < p.slices; ++slice) {
          sum += load(panel + slice * slice_size + at);
        }
        store(points[point] + at, sum);
      }
    }
    for (int64_t at = 0; at < size; at += kLanes) {
      sandwich<kTransposed<M>>(points[0] + at, M.rows * kStride, kStride,
                               weights[at / kPanel][0] + at % kPanel, kPanel);
    }
    for_each_weight<kTaps>(target, channels, inputs, [&](float& w, int64_t i, int tap, int64_t c) {
      w = weights[i][tap][c];
    });
  }
};

template <const auto& M, bool kGradient>
void convert_panels(const Problem& p, Weights weights, Range groups) {
  const FilterShape shape = p.shape;
  Block<M> block{};
  for (int64_t index = 2 * groups.begin; index < 2 * groups.end; ++index) {
    const Range channels = shape.channels(index / 2, index % 2);
    float* panel = p.filter_of(index / 2) + index % 2 * shape.inputs * kPanel;
    for (int64_t first = 0; first < shape.inputs; first += kPanel, panel += kPanel * kPanel) {
      const Range inputs{first, smaller(first + kPanel, shape.inputs)};
      kGradient ? block.unpack(p, weights, channels, inputs, panel)
                : block.pack(p, weights, channels, inputs, panel);
    }
  }
}

// Transforms the weights into the filter or, for a gradient, each slice's sums into the weights.
template <bool kGradient>
void convert(const Problem& p, Weights weights, Range groups) {
  if (p.scheme == Scheme::plain)
    return convert_panels<Plain::filter, kGradient>(p, weights, groups);
  if (p.scheme == Scheme::two_taps) {
    return convert_panels<TwoTaps::filter, kGradient>(p, weights, groups);
  }
  convert_panels<Upsampling::filter, kGradient>(p, weights, groups);
}
