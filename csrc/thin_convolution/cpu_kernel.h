// The thin convolution's CPU kernel, one row of wide pixels at a time. Included by isa_kernels.h.

namespace thin_kernel {
using dgm::thin::Problem;

struct Workspace {
  Rows<float> lines;  // thin rows with their padding
  Rows<float> patches, wide, sums;

  Workspace(const Problem& p, float* scratch)
      : lines{scratch, p.line_size()},
        patches{lines[p.taps], p.patch_stride()},
        wide{patches.data + p.patches_size(), p.wide_stride()},
        sums{wide[p.wide.width], p.wide_stride()} {
    std::fill_n(scratch, p.scratch_size(), 0.f);
  }
};

// The patches under wide row `row`.
void gather(const Problem p, int64_t row, const Workspace w) {
  const int64_t image = row / p.wide.height, top = row % p.wide.height * p.stride - p.padding;
  for (int64_t tap = 0; tap < p.taps; ++tap) {
    float* line = w.lines[tap] + p.padding * p.thin.channels;
    if (const int64_t y = top + tap; y >= 0 && y < p.thin.height) {
      std::copy_n(p.thin.row(image * p.thin.height + y), p.thin.row_size(), line);
    } else {
      std::fill_n(line, p.thin.row_size(), 0.f);
    }
  }
  // What a vector holds past its run is overwritten by the next run.
  for (int64_t x = 0; x < p.wide.width; ++x) {
    const float* source = w.lines.data + x * p.stride * p.thin.channels;
    float* target = w.patches[x];
    for (int64_t tap = 0; tap < p.taps; ++tap, source += w.lines.stride, target += p.run()) {
      int64_t i = 0;
      do store(target + i, load(source + i));
      while ((i += kLanes) < p.run());
    }
  }
}

// Adds row `tap` of every patch to the thin row `target`.
void scatter(const Problem p, int64_t tap, const Workspace w, float* target) {
  float* const line = w.lines.data;
  std::fill_n(line, p.line_size(), 0.f);
  // A load that overlaps a recent store stalls, so each sweep takes patches a vector apart.
  const int64_t step = p.stride * p.thin.channels, sweeps = ceil_div(kLanes, step);
  for (int64_t i = 0; i < p.run(); i += kLanes) {
    const auto in_run = lane_numbers() < float(p.run() - i);
    for (int64_t first = 0; first < sweeps; ++first) {
      for (int64_t x = first; x < p.wide.width; x += sweeps) {
        const Vec values = load(w.patches[x] + tap * p.run() + i);
        add_to(line + x * step + i, in_run ? values : Vec{});
      }
    }
  }
  for (int64_t i = 0; i < p.thin.row_size(); i += kLanes) {
    add_to(target + i, load(line + p.padding * p.thin.channels + i), p.thin.row_size() - i);
  }
}

}  // namespace thin_kernel

void widen(const thin::Problem& problem, Range rows, float* scratch) {
  const thin::Problem p = problem;
  const thin_kernel::Workspace w(p, scratch);
  const int64_t channels = p.wide.channels;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    gather(p, row, w);
    float* const target = p.wide.row(row);
    product<false>(w.patches.as_left(), {p.matrix, p.wide_stride()}, w.wide, p.wide.width, channels,
                   p.patch_size(), {target, 1, 4 * p.wide.row_size(), 0});
    for (int64_t c = 0; c < channels; c += kLanes) {
      const Vec bias = p.bias ? load(p.bias + c, channels - c) : Vec{};
      for (int64_t x = 0; x < p.wide.width; ++x) {
        store(target + x * channels + c, load(w.wide[x] + c) + bias, channels - c);
      }
    }
  }
}

void narrow(const thin::Problem& p, Range rows, float* scratch) {
  const thin_kernel::Workspace w(p, scratch);
  std::fill(p.thin.row(rows.begin), p.thin.row(rows.end), 0.f);
  const int64_t height = p.thin.height;
  for (int64_t image = rows.begin / height; image * height < rows.end; ++image) {
    const Range own{std::max(rows.begin, image * height), smaller(rows.end, (image + 1) * height)};
    for (int64_t y = 0; y < p.wide.height; ++y) {
      const int64_t top = image * height + y * p.stride - p.padding;
      const Range reached{std::max(top, own.begin), smaller(top + p.taps, own.end)};
      if (reached.begin >= reached.end) continue;
      const float* source = p.wide.row(image * p.wide.height + y);
      product<false>({source, p.wide.channels, 1}, {p.matrix, p.patch_stride()}, w.patches,
                     p.wide.width, p.patch_size(), p.wide.channels,
                     {source + p.wide.row_size(), 1, 4 * p.wide.row_size(), 0});
      for (int64_t row = reached.begin; row < reached.end; ++row) {
        scatter(p, row - top, w, p.thin.row(row));
      }
    }
  }
}

void sum_patches(const thin::Problem& problem, Range rows, float* scratch, float* sums) {
  const thin::Problem p = problem;
  const thin_kernel::Workspace w(p, scratch);
  const int64_t channels = p.wide.channels;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    gather(p, row, w);
    Rows<const float> wide{p.wide.row(row), channels};
    if (channels % kLanes) {  // the product reads whole vectors
      for (int64_t c = 0; c < channels; c += kLanes) {
        for (int64_t x = 0; x < p.wide.width; ++x) {
          store(w.wide[x] + c, load(wide[x] + c, channels - c));
        }
      }
      wide = w.wide;
    }
    // Each row is summed apart, which keeps the rounding error small.
    product<false>(w.patches.transposed(), wide, w.sums, p.patch_size(), channels, p.wide.width,
                   {p.wide.row(row + 1), 1, 4 * p.wide.row_size(), 0});
    for (int64_t i = 0; i < p.matrix_size(); i += kLanes) add_to(sums + i, load(w.sums.data + i));
  }
}
