// Schemas and checks of the 3×3 convolution.
#include <optional>
#include <utility>

#include "convolution/launch.h"

namespace dgm::conv {
namespace {

namespace stable = torch::stable;

Scheme to_scheme(int64_t code) {
  DGM_CHECK(code >= 0 && code <= 2, "conv3x3: unknown resampling ", code);
  return static_cast<Scheme>(code);
}

// `transposed` gives the filter of the input's gradient.
Tensor conv3x3_filter(Tensor weight, int64_t resample, bool gated, bool transposed) {
  DGM_CHECK(weight.dim() == 4 && weight.size(2) == 3 && weight.size(3) == 3 && weight.numel() > 0,
            "conv3x3: the weight must be [outputs, inputs, 3, 3]");
  Problem p{};
  p.scheme = to_scheme(resample);
  p.shape = {weight.size(1), weight.size(0), point_count(p.scheme), gated};
  if (transposed) std::swap(p.shape.inputs, p.shape.outputs);
  DGM_CHECK(!gated || p.shape.outputs % 2 == 0, "conv3x3: a gate needs an even channel count");
  return new_filter(p, transposed ? weights_of(weight).transposed(3) : weights_of(weight), weight);
}

// `filter` is from `conv3x3_filter`, or else a weight. That is `transposed` if need be.
Tensor conv3x3(Tensor input, Tensor filter, std::optional<Tensor> bias, std::optional<Tensor> skip,
               int64_t outputs, int64_t resample, int64_t activation, bool transposed) {
  DGM_CHECK(activation >= 0 && activation <= 2, "conv3x3: unknown activation ", activation);
  const Tensor rows = pixel_rows(input);
  Problem p{};
  p.input = view(rows);
  p.scheme = to_scheme(resample);
  p.activation = static_cast<Activation>(activation);
  p.shape = {p.input.channels, outputs, point_count(p.scheme), p.activation == Activation::glu};
  const int64_t inputs = p.shape.inputs;
  const bool packed = filter.is_contiguous() &&
                      has_shape(filter, {p.shape.groups(), p.shape.points, 2, inputs, kPanel});
  const bool plain = transposed ? has_shape(filter, {inputs, outputs, 3, 3})
                                : has_shape(filter, {outputs, inputs, 3, 3});
  DGM_CHECK(p.shape.results() > 0 && (packed || plain),
            "conv3x3: the weight must be [outputs, inputs, 3, 3], for an input of ", inputs,
            " channels");
  p.filter = cpu_floats(filter);

  const auto scaled = [&](int64_t size) {
    if (p.scheme == Scheme::plain) return size;
    return p.scheme == Scheme::upsample_input ? 2 * size : size / 2;
  };
  p.output = {nullptr, p.input.batch, scaled(p.input.height), scaled(p.input.width),
              p.shape.results()};
  const Images& out = p.output;
  if (bias) {
    DGM_CHECK(has_shape(*bias, {outputs}), "conv3x3: the bias must be [", outputs, "]");
    bias = stable::contiguous(*bias);
    p.bias = cpu_floats(*bias);
  }
  if (skip) {
    DGM_CHECK(has_shape(*skip, {out.batch, out.channels, out.height, out.width}),
              "conv3x3: the skip must have the output's shape");
    skip = pixel_rows(*skip);
    p.skip = cpu_floats(*skip);
  }
  const Tensor output = new_images(input, {out.batch, out.channels, out.height, out.width}, true);
  if (output.numel() == 0) return output;
  p.output.data = cpu_floats(output);
  if (packed) {
    write_output(p, input);
  } else {
    write_output(p, transposed ? weights_of(filter).transposed(3) : weights_of(filter), input);
  }
  return output;
}

Tensor conv3x3_weight_gradient(Tensor input, Tensor output_gradient, bool upsample,
                               bool channels_last) {
  const Tensor rows = pixel_rows(input), gradient_rows = pixel_rows(output_gradient);
  Problem p{};
  p.input = view(rows);
  p.output = view(gradient_rows);
  const int64_t scale = upsample ? 2 : 1;
  DGM_CHECK(has_shape(gradient_rows, {p.input.batch, scale * p.input.height, scale * p.input.width,
                                      p.output.channels}),
            "conv3x3: the gradient must have the output's shape");
  p.scheme = upsample ? Scheme::upsample_input : Scheme::plain;
  p.shape = {p.input.channels, p.output.channels, point_count(p.scheme), false};
  if (input.numel() == 0) return stable::new_zeros(input, {p.shape.outputs, p.shape.inputs, 3, 3});
  const Tensor gradient = new_images(input, {p.shape.outputs, p.shape.inputs, 3, 3}, channels_last);
  write_weight_gradient(p, weights_of(gradient), input);
  return gradient;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(dgm_core, m) {
  m.def("conv3x3_filter(Tensor weight, int resample, bool gated, bool transposed) -> Tensor");
  m.def(
      "conv3x3(Tensor input, Tensor filter, Tensor? bias, Tensor? skip, int outputs, "
      "int resample, int activation, bool transposed=False) -> Tensor");
  m.def(
      "conv3x3_weight_gradient(Tensor input, Tensor output_gradient, bool upsample, "
      "bool channels_last) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(dgm_core, CPU, m) {
  m.impl("conv3x3_filter", TORCH_BOX(&conv3x3_filter));
  m.impl("conv3x3", TORCH_BOX(&conv3x3));
  m.impl("conv3x3_weight_gradient", TORCH_BOX(&conv3x3_weight_gradient));
}

}  // namespace dgm::conv
