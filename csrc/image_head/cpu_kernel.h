// The image head's CPU kernel, one row at a time. Included by isa_kernels.h.

namespace image_head_kernel {
using namespace dgm::image_head;

DGM_INLINE void convolve_tile(const Problem& p, const float* const (&lines)[3], int64_t x,
                              float* target) {
  const int64_t run = 3 * p.channels;
  Vec sums[kPixels][kColours] = {};
  for (int tap = 0; tap < 3; ++tap) {
    const float *pixels = lines[tap] + x * p.channels, *weights = p.weight + tap * run;
    const auto add = [&](int64_t i, int64_t count) __attribute__((always_inline)) {
      Vec weight[kColours];
      DGM_UNROLL for (int c = 0; c < kColours; ++c) {
        weight[c] = load(weights + 3 * c * run + i, count);
      }
      DGM_UNROLL for (int k = 0; k < kPixels; ++k) {
        const Vec values = load(pixels + k * p.channels + i, count);
        DGM_UNROLL for (int c = 0; c < kColours; ++c) sums[k][c] += values * weight[c];
      }
    };
    int64_t i = 0;
    for (; i + kLanes <= run; i += kLanes) add(i, kLanes);
    if (i < run) add(i, run - i);
  }
  DGM_UNROLL for (int k = 0; k < kPixels; ++k) {
    DGM_UNROLL for (int c = 0; c < kColours; ++c) *target++ = sum_lanes(sums[k][c]);
  }
}

// Adds the bilinear canvas to a row. The nearer neighbour weighs ¾, and edges repeat.
void add_canvas(const Problem& p, int64_t row, float* target) {
  const int64_t y = row % p.height, size = p.width / 2 * kColours;
  const float* near = p.canvas + row / 2 * size;
  const float* far = y == 0 || y == p.height - 1 ? near : y % 2 ? near + size : near - size;
  for (int64_t c = 0; c < kColours; ++c) {
    const auto blend = [&](int64_t i) { return 0.75f * near[i] + 0.25f * far[i]; };
    float left = blend(c), middle = left;
    for (int64_t i = c; i < size; i += kColours) {
      const float right = i + kColours < size ? blend(i + kColours) : middle;
      target[2 * i - c] += 0.75f * middle + 0.25f * left;
      target[2 * i - c + kColours] += 0.75f * middle + 0.25f * right;
      left = middle, middle = right;
    }
  }
}

}  // namespace image_head_kernel

void draw_rows(const image_head::Problem& problem, Range rows, float* scratch) {
  using namespace image_head_kernel;
  const Problem p = problem;
  const int64_t size = p.width * p.channels;
  float* const results = scratch + 3 * p.line_size();
  std::fill_n(scratch, p.scratch_size(), 0.f);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const int64_t y = row % p.height;
    const float* lines[3];
    for (int64_t tap = 0; tap < 3; ++tap) {  // the lines take turns, so most are there already
      float* line = scratch + (row + tap) % 3 * p.line_size();
      lines[tap] = line;
      if (tap < 2 && y > 0 && row > rows.begin) continue;
      if (y + tap == 0 || y + tap > p.height) {
        std::fill_n(line + p.channels, size, 0.f);
      } else {
        std::copy_n(p.input + (row + tap - 1) * size, size, line + p.channels);
      }
    }
    for (int64_t x = 0; x < p.width; x += kPixels) {
      convolve_tile(p, lines, x, results + x * kColours);
    }
    if (p.canvas) add_canvas(p, row, results);
    const int64_t count = p.width * kColours;
    for (int64_t i = 0; i < count; i += kLanes) {
      Vec value = load(results + i, count - i);
      if (p.tanh) value = 2.f * sigmoid(2.f * value) - 1.f;
      store(p.output + row * count + i, value, count - i);
    }
  }
}
