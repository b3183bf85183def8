// Schema and checks of the image head.
#include <optional>

#include "common/tensors.h"
#include "image_head/problem.h"

namespace dgm::image_head {
namespace {

Tensor forward(Tensor input, Tensor weight, std::optional<Tensor> canvas, bool tanh) {
  const Tensor rows = pixel_rows(input);
  const int64_t batch = rows.size(0), height = rows.size(1), width = rows.size(2);
  DGM_CHECK(has_shape(weight, {kColours, rows.size(3), 3, 3}),
            "image_head: the weight must be [3, inputs, 3, 3], for an input of ", rows.size(3),
            " channels");
  if (canvas) {
    DGM_CHECK(height % 2 == 0 && width % 2 == 0 &&
                  has_shape(*canvas, {batch, kColours, height / 2, width / 2}),
              "image_head: the canvas must be RGB, and half the input's size");
    canvas = pixel_rows(*canvas);
  }
  weight = pixel_rows(weight);
  const Tensor output = new_images(input, {batch, kColours, height, width}, true);
  if (output.numel() == 0) return output;
  const Problem p{height,
                  width,
                  rows.size(3),
                  cpu_floats(rows),
                  cpu_floats(weight),
                  canvas ? cpu_floats(*canvas) : nullptr,
                  cpu_floats(output),
                  tanh};
  const auto kernel = DGM_CPU_KERNEL(draw_rows);
  parallel_with_scratch(input, batch * height, p.scratch_size(),
                        [&](Range own, float* scratch) { kernel(p, own, scratch); });
  return output;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(dgm_core, m) {
  m.def("image_head(Tensor input, Tensor weight, Tensor? canvas, bool tanh) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(dgm_core, CPU, m) { m.impl("image_head", TORCH_BOX(&forward)); }

}  // namespace dgm::image_head
