// The 4×4 convolution of stride 2, as four 2×2 ones: one for each parity of row and column.
#include <optional>

#include "convolution/launch.h"

namespace dgm::conv {
namespace {

namespace stable = torch::stable;

struct Parity {
  int64_t row, column;

  Images of(Images all) const {
    const int64_t offset = row * all.row_stride() + column * all.column_stride();
    return {all.data + offset,        all.batch, all.height / 2, all.width / 2, all.channels,
            all.floats_left - offset, 2};
  }

  // With a padding of one, even pixels meet the odd taps.
  Weights of(Weights all) const {
    return {all.data + (1 - row) * all.row_stride + (1 - column) * all.column_stride,
            all.output_stride, all.input_stride, 2 * all.row_stride, 2 * all.column_stride};
  }
};

constexpr Parity kParities[] = {{0, 0}, {0, 1}, {1, 0}, {1, 1}};

Problem two_taps(Images input, Images output, Margin margin) {
  Problem p{};
  p.input = input;
  p.output = output;
  p.scheme = Scheme::two_taps;
  p.shape = {input.channels, output.channels, point_count(p.scheme), false};
  p.margin = margin;
  return p;
}

void check_weight(const Tensor& weight, int64_t axis, const Tensor& rows) {
  DGM_CHECK(weight.dim() == 4 && weight.size(2) == 4 && weight.size(3) == 4 && weight.numel() > 0 &&
                weight.size(axis) == rows.size(3),
            "halving_conv: the weight must be [outputs, inputs, 4, 4]");
}

Tensor halving_conv(Tensor input, Tensor weight, std::optional<Tensor> bias) {
  const Tensor rows = pixel_rows(input);
  const Images in = view(rows);
  check_weight(weight, 1, rows);
  DGM_CHECK(in.height % 2 == 0 && in.width % 2 == 0, "halving_conv: the sides must be even");
  DGM_CHECK(!bias || has_shape(*bias, {weight.size(0)}),
            "halving_conv: the bias must be [outputs]");
  const Tensor output =
      new_images(input, {in.batch, weight.size(0), in.height / 2, in.width / 2}, true);
  if (output.numel() == 0) return output;
  const float* earlier_parities = nullptr;
  for (const Parity parity : kParities) {
    Problem p = two_taps(parity.of(in), view(pixel_rows(output)), {parity.row, parity.column});
    p.skip = earlier_parities;
    if (bias && !earlier_parities) p.bias = dense_floats(*bias, input);
    write_output(p, parity.of(weights_of(weight)), input);
    earlier_parities = p.output.data;
  }
  return output;
}

Tensor input_gradient(Tensor output_gradient, Tensor weight) {
  const Tensor rows = pixel_rows(output_gradient);
  const Images out = view(rows);
  check_weight(weight, 0, rows);
  const Tensor gradient =
      new_images(rows, {out.batch, weight.size(1), 2 * out.height, 2 * out.width}, true);
  if (gradient.numel() == 0) return gradient;
  for (const Parity parity : kParities) {
    Problem p =
        two_taps(out, parity.of(view(pixel_rows(gradient))), {1 - parity.row, 1 - parity.column});
    write_output(p, parity.of(weights_of(weight)).transposed(2), rows);
  }
  return gradient;
}

Tensor weight_gradient(Tensor input, Tensor output_gradient, bool channels_last) {
  const Tensor rows = pixel_rows(input), gradient_rows = pixel_rows(output_gradient);
  const Images in = view(rows), out = view(gradient_rows);
  DGM_CHECK(has_shape(rows, {out.batch, 2 * out.height, 2 * out.width, in.channels}),
            "halving_conv: the gradient must have the output's shape");
  if (input.numel() == 0) return stable::new_zeros(input, {out.channels, in.channels, 4, 4});
  const Tensor gradient = new_images(input, {out.channels, in.channels, 4, 4}, channels_last);
  for (const Parity parity : kParities) {
    const Problem p = two_taps(parity.of(in), out, {parity.row, parity.column});
    write_weight_gradient(p, parity.of(weights_of(gradient)), input);
  }
  return gradient;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(dgm_core, m) {
  m.def("halving_conv(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor");
  m.def("halving_conv_input_gradient(Tensor output_gradient, Tensor weight) -> Tensor");
  m.def(
      "halving_conv_weight_gradient(Tensor input, Tensor output_gradient, bool channels_last=True) "
      "-> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(dgm_core, CPU, m) {
  m.impl("halving_conv", TORCH_BOX(&halving_conv));
  m.impl("halving_conv_input_gradient", TORCH_BOX(&input_gradient));
  m.impl("halving_conv_weight_gradient", TORCH_BOX(&weight_gradient));
}

}  // namespace dgm::conv
