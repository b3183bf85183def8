// A pose's heatmaps and background in one pass. attngan/pose/heatmaps.py is the reference.
// The maps are small and mostly zero, so plain loops do: they replace some hundred operators.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>

#include "common/tensors.h"

namespace dgm::pose_maps {
namespace {

constexpr int kHullDirections = 16;
constexpr float kBellReach = 4.7f;  // in deviations: beyond it, a bell is zero
constexpr float kHullSlope = 60, kLeastHull = 1e-4f;

struct Keypoint {
  float x, y, visible;
};

// One image's channels-last maps.
struct Canvas {
  float* pixels;
  int64_t size, channels;

  float centre(int64_t index) const { return (index + 0.5f) / size; }
  float& at(int64_t y, int64_t x, int64_t channel) const {
    return pixels[(y * size + x) * channels + channel];
  }
  // The pixels within `reach` of the stretch from `a` to `b`.
  Range near(float a, float b, float reach) const {
    const auto index = [&](float place) {
      return int64_t(std::fmin(std::fmax(place * size, 0.f), size));
    };
    return {index(std::min(a, b) - reach), smaller(index(std::max(a, b) + reach) + 1, size)};
  }
};

float bell(float squared_distance, float deviation) {
  const float power = squared_distance / (-2 * deviation * deviation);
  return power < -11 ? 0 : std::max(std::exp(power) - 2e-5f, 0.f);
}

void add_blob(Canvas canvas, int64_t channel, Keypoint point, float deviation, float* profile) {
  const Range columns = canvas.near(point.x, point.x, kBellReach * deviation);
  const Range rows = canvas.near(point.y, point.y, kBellReach * deviation);
  const auto along = [&](int64_t index, float place) {
    const float offset = canvas.centre(index) - place;
    return bell(offset * offset, deviation);
  };
  for (int64_t x = columns.begin; x < columns.end; ++x) profile[x] = along(x, point.x);
  for (int64_t y = rows.begin; y < rows.end; ++y) {
    const float height = along(y, point.y) * point.visible;
    for (int64_t x = columns.begin; x < columns.end; ++x) {
      canvas.at(y, x, channel) += height * profile[x];
    }
  }
}

void add_bone(Canvas canvas, int64_t channel, Keypoint start, Keypoint end, float deviation) {
  const Range columns = canvas.near(start.x, end.x, kBellReach * deviation);
  const Range rows = canvas.near(start.y, end.y, kBellReach * deviation);
  const float dx = end.x - start.x, dy = end.y - start.y, length = dx * dx + dy * dy + 1e-6f;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    for (int64_t column = columns.begin; column < columns.end; ++column) {
      const float x = canvas.centre(column) - start.x, y = canvas.centre(row) - start.y;
      const float along = std::clamp((x * dx + y * dy) / length, 0.f, 1.f);
      const float across = x - along * dx, down = y - along * dy;
      canvas.at(row, column, channel) +=
          bell(across * across + down * down, deviation) * (start.visible * end.visible);
    }
  }
}

void draw_hull(Canvas canvas, int64_t first_channel, const Keypoint* points, int64_t count,
               const float* margins, int64_t margin_count, float* distances) {
  Keypoint sum{};
  for (const Keypoint* p = points; p < points + count; ++p) {
    sum = {sum.x + p->x * p->visible, sum.y + p->y * p->visible, sum.visible + p->visible};
  }
  const float weight = std::max(sum.visible, 1e-3f), mean_x = sum.x / weight,
              mean_y = sum.y / weight;
  float across[kHullDirections], down[kHullDirections], reach[kHullDirections];
  for (int d = 0; d < kHullDirections; ++d) {
    const float angle = d * float(2 * std::numbers::pi / kHullDirections);
    across[d] = std::cos(angle), down[d] = std::sin(angle), reach[d] = -INFINITY;
    for (const Keypoint* p = points; p < points + count; ++p) {
      reach[d] = std::max(reach[d], (mean_x + (p->x - mean_x) * p->visible) * across[d] +
                                        (mean_y + (p->y - mean_y) * p->visible) * down[d]);
    }
    reach[d] -= std::max(1 - sum.visible, 0.f);
  }
  const int size = canvas.size;
  for (int y = 0; y < size; ++y) {
    std::fill_n(distances, size, -INFINITY);
    for (int d = 0; d < kHullDirections; ++d) {
      const float step = across[d] / size, first = down[d] * canvas.centre(y) - reach[d];
      for (int x = 0; x < size; ++x) {
        distances[x] = std::max(distances[x], first + step * (x + 0.5f));
      }
    }
    for (int x = 0; x < size; ++x) {
      for (int64_t m = 0; m < margin_count; ++m) {
        const float inside =
            1 / (1 + std::exp(std::min((distances[x] - margins[m]) * kHullSlope, 20.f)));
        canvas.at(y, x, first_channel + m) = inside > kLeastHull ? inside : 0;
      }
    }
  }
}

// Enlarges `cells` [count, side, side] bilinearly, into the last channels.
void draw_background(Canvas canvas, const float* cells, int64_t count, int64_t side, float* lines) {
  struct Between {
    int64_t low, high;
    float share;
    float of(float first, float second) const { return first + share * (second - first); }
  };
  const auto between = [&](int64_t index) {
    const float place = std::max(canvas.centre(index) * side - 0.5f, 0.f);
    const int64_t low = place;
    return Between{low, smaller(low + 1, side - 1), place - low};
  };
  const int64_t size = canvas.size, first_channel = canvas.channels - count;
  for (int64_t x = 0; x < size; ++x) {
    const Between across = between(x);
    for (int64_t line = 0; line < count * side; ++line) {
      const float* values = cells + line * side;
      lines[line * size + x] = across.of(values[across.low], values[across.high]);
    }
  }
  for (int64_t y = 0; y < size; ++y) {
    const Between down = between(y);
    for (int64_t c = 0; c < count; ++c) {
      const float* above = lines + (c * side + down.low) * size;
      const float* below = lines + (c * side + down.high) * size;
      for (int64_t x = 0; x < size; ++x) {
        canvas.at(y, x, first_channel + c) = down.of(above[x], below[x]);
      }
    }
  }
}

// `strokes` [S, 3] holds two keypoints' places and a channel: a bone, or a blob if they are one.
// The channels are the strokes' sums, capped at 1 and times `gain`; the hull at each of `margins`;
// and the background.
Tensor forward(Tensor keypoints, Tensor strokes, Tensor deviations, int64_t stroke_channels,
               double gain, Tensor margins, std::optional<Tensor> background, int64_t size) {
  DGM_CHECK(keypoints.dim() == 3 && keypoints.size(1) > 0 && keypoints.size(2) == 3 && size > 0,
            "pose_maps: the keypoints must be [B, K, 3], and the size positive");
  const int64_t batch = keypoints.size(0), count = keypoints.size(1);
  DGM_CHECK(has_shape(strokes, {deviations.numel(), 3}) && strokes.is_cpu() &&
                strokes.scalar_type() == ScalarType::Long && stroke_channels > 0,
            "pose_maps: the strokes must be int64 [S, 3], with a deviation for each");
  strokes = torch::stable::contiguous(strokes);
  const auto* table = static_cast<const int64_t*>(strokes.data_ptr());
  for (int64_t i = 0; i < strokes.numel(); ++i) {
    DGM_CHECK(table[i] >= 0 && table[i] < (i % 3 < 2 ? count : stroke_channels),
              "pose_maps: a stroke names a keypoint or a channel that is not there");
  }
  const int64_t kinds = background ? background->size(1) : 0;
  const int64_t side = background ? background->size(2) : 1;
  DGM_CHECK(!background || (side > 0 && has_shape(*background, {batch, kinds, side, side})),
            "pose_maps: the background must be [B, C, side, side]");
  const auto* points = reinterpret_cast<const Keypoint*>(dense_floats(keypoints, strokes));
  const float* widths = dense_floats(deviations, strokes);
  const float* hulls = dense_floats(margins, strokes);
  const float* cells = background ? dense_floats(*background, strokes) : nullptr;
  const int64_t stroke_count = strokes.size(0), hull_count = margins.numel();
  const int64_t channels = stroke_channels + hull_count + kinds;
  const Tensor output = new_images(keypoints, {batch, channels, size, size}, true);
  if (batch == 0) return output;
  float* const pixels = cpu_floats(output);
  const auto draw = [&](int64_t image, float* scratch) {
    const Canvas canvas{pixels + image * size * size * channels, size, channels};
    const Keypoint* own = points + image * count;
    const int64_t values = size * size * channels;
    std::fill_n(canvas.pixels, values, 0.f);
    for (int64_t s = 0; s < stroke_count; ++s) {
      const int64_t start = table[3 * s], end = table[3 * s + 1], channel = table[3 * s + 2];
      if (own[start].visible == 0 || own[end].visible == 0) continue;
      if (start == end) {
        add_blob(canvas, channel, own[start], widths[s], scratch);
      } else {
        add_bone(canvas, channel, own[start], own[end], widths[s]);
      }
    }
    const float height = gain;
    for (int64_t i = 0; i < values; ++i)
      canvas.pixels[i] = height * std::min(canvas.pixels[i], 1.f);
    if (hull_count) draw_hull(canvas, stroke_channels, own, count, hulls, hull_count, scratch);
    if (cells) draw_background(canvas, cells + image * kinds * side * side, kinds, side, scratch);
  };
  parallel_with_scratch(keypoints, batch, (kinds * side + 1) * size,
                        [&](Range own, float* scratch) {
                          for (int64_t image = own.begin; image < own.end; ++image)
                            draw(image, scratch);
                        });
  return output;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(dgm_core, m) {
  m.def(
      "pose_maps(Tensor keypoints, Tensor strokes, Tensor deviations, int stroke_channels, "
      "float gain, Tensor margins, Tensor? background, int size) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(dgm_core, CPU, m) { m.impl("pose_maps", TORCH_BOX(&forward)); }

}  // namespace dgm::pose_maps
