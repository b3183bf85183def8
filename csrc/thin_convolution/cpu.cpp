// Schemas, checks and threading of the thin convolution.
#include <optional>

#include "common/tensors.h"
#include "thin_convolution/problem.h"

namespace dgm::thin {
namespace {

namespace stable = torch::stable;

Images view(const Tensor& rows) {
  return {cpu_floats(rows), rows.size(1), rows.size(2), rows.size(3)};
}

// The wide side's size follows from the thin side's.
Problem describe(Images thin, int64_t channels, int64_t taps, int64_t stride, int64_t padding) {
  DGM_CHECK(taps > 0 && stride > 0 && padding >= 0 && thin.height > 0 && thin.width > 0 &&
                smaller(thin.height, thin.width) + 2 * padding >= taps,
            "thin_conv: the taps, stride and padding do not fit the images");
  const auto side = [&](int64_t size) { return (size + 2 * padding - taps) / stride + 1; };
  return {thin, {nullptr, side(thin.height), side(thin.width), channels}, taps, stride, padding};
}

void check_weight(const Tensor& weight, int64_t axis, const Tensor& rows) {
  DGM_CHECK(weight.dim() == 4 && weight.size(2) == weight.size(3) && weight.numel() > 0 &&
                weight.size(axis) == rows.size(3),
            "thin_conv: the weight must be [outputs, inputs, taps, taps]");
}

void take_gradient(Problem& p, const Tensor& rows, int64_t batch) {
  DGM_CHECK(has_shape(rows, {batch, p.wide.height, p.wide.width, p.wide.channels}),
            "thin_conv: the gradient must have the output's shape");
  p.wide.data = cpu_floats(rows);
}

// Makes the matrix that `p` then points into.
Tensor new_matrix(Problem& p, const Tensor& weight, bool transposed) {
  const Tensor rows = pixel_rows(weight);
  const Tensor matrix = stable::new_zeros(weight, {p.patch_stride(), p.wide_stride()});
  const float* source = cpu_floats(rows);
  float* target = cpu_floats(matrix);
  for (int64_t c = 0; c < p.wide.channels; ++c) {
    for (int64_t i = 0; i < p.patch_size(); ++i) {
      target[transposed ? c * p.patch_stride() + i : i * p.wide_stride() + c] = *source++;
    }
  }
  p.matrix = target;
  return matrix;
}

Tensor forward(Tensor input, Tensor weight, std::optional<Tensor> bias, int64_t stride,
               int64_t padding) {
  const Tensor rows = pixel_rows(input);
  check_weight(weight, 1, rows);
  Problem p = describe(view(rows), weight.size(0), weight.size(2), stride, padding);
  if (bias) {
    DGM_CHECK(has_shape(*bias, {p.wide.channels}), "thin_conv: the bias must be [outputs]");
    p.bias = dense_floats(*bias, input);
  }
  const Tensor matrix = new_matrix(p, weight, false);
  const int64_t batch = rows.size(0);
  const Tensor output =
      new_images(input, {batch, p.wide.channels, p.wide.height, p.wide.width}, true);
  p.wide.data = cpu_floats(output);
  const auto kernel = DGM_CPU_KERNEL(widen);
  parallel_with_scratch(input, batch * p.wide.height, p.scratch_size(),
                        [&](Range own, float* scratch) { kernel(p, own, scratch); });
  return output;
}

Tensor input_gradient(Tensor output_gradient, Tensor weight, int64_t height, int64_t width,
                      int64_t stride, int64_t padding) {
  const Tensor rows = pixel_rows(output_gradient);
  check_weight(weight, 0, rows);
  Problem p = describe({nullptr, height, width, weight.size(1)}, weight.size(0), weight.size(2),
                       stride, padding);
  const int64_t batch = rows.size(0);
  take_gradient(p, rows, batch);
  const Tensor matrix = new_matrix(p, weight, true);
  const Tensor gradient = new_images(rows, {batch, p.thin.channels, height, width}, true);
  p.thin.data = cpu_floats(gradient);
  const auto kernel = DGM_CPU_KERNEL(narrow);
  parallel_with_scratch(rows, batch * height, p.scratch_size(),
                        [&](Range own, float* scratch) { kernel(p, own, scratch); });
  return gradient;
}

Tensor weight_gradient(Tensor input, Tensor output_gradient, int64_t taps, int64_t stride,
                       int64_t padding) {
  const Tensor rows = pixel_rows(input), gradient_rows = pixel_rows(output_gradient);
  Problem p = describe(view(rows), gradient_rows.size(3), taps, stride, padding);
  take_gradient(p, gradient_rows, rows.size(0));
  const int64_t workers = thread_count(), count = rows.size(0) * p.wide.height;
  const Tensor shares = stable::new_zeros(input, {workers, p.matrix_size()});
  float* const sums = cpu_floats(shares);
  const auto kernel = DGM_CPU_KERNEL(sum_patches);
  parallel_with_scratch(input, workers, p.scratch_size(), [&](Range own, float* scratch) {
    kernel(p, share_of(count, own.begin, workers), scratch, sums + own.begin * p.matrix_size());
  });
  for (int64_t worker = 1; worker < workers; ++worker) {
    for (int64_t i = 0; i < p.matrix_size(); ++i) sums[i] += sums[worker * p.matrix_size() + i];
  }
  const Tensor gradient = new_images(input, {p.wide.channels, p.thin.channels, taps, taps}, true);
  float* target = cpu_floats(gradient);
  for (int64_t c = 0; c < p.wide.channels; ++c) {
    for (int64_t i = 0; i < p.patch_size(); ++i) *target++ = sums[i * p.wide_stride() + c];
  }
  return gradient;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(dgm_core, m) {
  m.def("thin_conv(Tensor input, Tensor weight, Tensor? bias, int stride, int padding) -> Tensor");
  m.def(
      "thin_conv_input_gradient(Tensor output_gradient, Tensor weight, int height, int width, "
      "int stride, int padding) -> Tensor");
  m.def(
      "thin_conv_weight_gradient(Tensor input, Tensor output_gradient, int taps, int stride, "
      "int padding) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(dgm_core, CPU, m) {
  m.impl("thin_conv", TORCH_BOX(&forward));
  m.impl("thin_conv_input_gradient", TORCH_BOX(&input_gradient));
  m.impl("thin_conv_weight_gradient", TORCH_BOX(&weight_gradient));
}

}  // namespace dgm::thin
