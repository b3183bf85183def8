// Schemas, checks and threading of the 3×3 convolution.
#include <algorithm>
#include <optional>

#include "common/tensors.h"
#include "conv3x3/problem.h"

namespace dgm::conv {
namespace {

namespace stable = torch::stable;

Images view(const Tensor& rows) {
  return {cpu_floats(rows), rows.size(0), rows.size(1), rows.size(2), rows.size(3)};
}

Resample to_resample(int64_t code) {
  DGM_CHECK(code >= 0 && code <= 2, "conv3x3: unknown resampling ", code);
  return static_cast<Resample>(code);
}

void plan_tiles(Problem& p, int64_t block_tiles) {
  const int64_t step = p.resample == Resample::upsample_input ? 2 : 4;
  p.tiles_down = ceil_div(p.input.height, step);
  p.tiles_across = ceil_div(p.input.width, step);
  p.block_tiles = block_tiles;
}

// `transposed` gives the filter of the input's gradient: channels swapped, taps reversed.
Tensor conv3x3_filter(Tensor weight, int64_t resample, bool gated, bool transposed) {
  DGM_CHECK(weight.dim() == 4 && weight.size(2) == 3 && weight.size(3) == 3 && weight.numel() > 0,
            "conv3x3: the weight must be [outputs, inputs, 3, 3]");
  weight = stable::contiguous(weight);
  FilterShape shape{weight.size(1), weight.size(0), point_count(to_resample(resample)), gated};
  Weights weights{cpu_floats(weight), 9 * shape.inputs, 9, 1};
  if (transposed) {
    weights = {weights.data + 8, weights.input_stride, weights.output_stride, -1};
    std::swap(shape.inputs, shape.outputs);
  }
  DGM_CHECK(!gated || shape.outputs % 2 == 0, "conv3x3: a gate needs an even channel count");
  const Tensor filter =
      stable::new_empty(weight, {shape.groups(), shape.points, 2, shape.inputs, kPanel});
  float* target = cpu_floats(filter);
  const auto kernel = DGM_CPU_KERNEL(pack_filter);
  stable::parallel_for(0, shape.groups(), 1, [&](int64_t begin, int64_t end) {
    kernel(weights, shape, target, {begin, end});
  });
  return filter;
}

Tensor conv3x3(Tensor input, Tensor filter, std::optional<Tensor> bias, std::optional<Tensor> skip,
               int64_t outputs, int64_t resample, int64_t activation) {
  DGM_CHECK(activation >= 0 && activation <= 2, "conv3x3: unknown activation ", activation);
  const Tensor rows = pixel_rows(input);
  Problem p{};
  p.input = view(rows);
  p.resample = to_resample(resample);
  p.activation = static_cast<Activation>(activation);
  p.shape = {p.input.channels, outputs, point_count(p.resample), p.activation == Activation::glu};
  DGM_CHECK(p.shape.results() > 0 && filter.is_contiguous() &&
                has_shape(filter, {p.shape.groups(), p.shape.points, 2, p.shape.inputs, kPanel}),
            "conv3x3: the filter does not fit an input of ", p.shape.inputs, " channels");
  p.filter = cpu_floats(filter);

  const auto scaled = [&](int64_t size) {
    if (p.resample == Resample::none) return size;
    return p.resample == Resample::upsample_input ? 2 * size : size / 2;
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

  // A filter too large for the cache is read less often with larger blocks. With few tiles,
  // threads share out the filter instead.
  plan_tiles(p, filter.numel() > (1 << 19) ? 48 : 24);
  p.slices = std::clamp<int64_t>(p.tiles() / p.block_tiles, 1, thread_count());
  p.splits = smaller(thread_count() / p.slices, p.shape.groups());
  const auto kernel = DGM_CPU_KERNEL(convolve);
  parallel_with_scratch(input, p.slices * p.splits, p.scratch_size(),
                        [&](Range items, float* scratch) { kernel(p, items, scratch); });
  return output;
}

Tensor conv3x3_weight_gradient(Tensor input, Tensor output_gradient, bool upsample) {
  const Tensor rows = pixel_rows(input), gradient_rows = pixel_rows(output_gradient);
  Problem p{};
  p.input = view(rows);
  p.output = view(gradient_rows);
  const int64_t scale = upsample ? 2 : 1;
  DGM_CHECK(has_shape(gradient_rows, {p.input.batch, scale * p.input.height, scale * p.input.width,
                                      p.output.channels}),
            "conv3x3: the gradient must have the output's shape");
  p.resample = upsample ? Resample::upsample_input : Resample::none;
  p.shape = {p.input.channels, p.output.channels, point_count(p.resample), false};
  const Tensor gradient = stable::new_zeros(input, {p.shape.outputs, p.shape.inputs, 3, 3});
  if (input.numel() == 0) return gradient;

  // Each slice of tiles needs its own sums, so threads share out the channels first.
  plan_tiles(p, p.shape.inputs > 32 ? 64 : 32);
  p.splits = std::clamp<int64_t>(p.shape.groups() / 2, 1, thread_count());
  p.slices = std::clamp<int64_t>(p.tiles() / p.block_tiles, 1, thread_count() / p.splits);
  const Tensor sums = stable::new_empty(input, {p.slices, p.shape.groups(), p.shape.group_size()});
  p.filter = cpu_floats(sums);
  const auto accumulate = DGM_CPU_KERNEL(correlate);
  parallel_with_scratch(input, p.slices * p.splits, p.scratch_size(),
                        [&](Range items, float* scratch) { accumulate(p, items, scratch); });

  const Weights weights{cpu_floats(gradient), 9 * p.shape.inputs, 9, 1};
  const auto unpack = DGM_CPU_KERNEL(unpack_gradient);
  stable::parallel_for(0, p.shape.groups(), 1,
                       [&](int64_t begin, int64_t end) { unpack(p, weights, {begin, end}); });
  return gradient;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(dgm_core, m) {
  m.def("conv3x3_filter(Tensor weight, int resample, bool gated, bool transposed) -> Tensor");
  m.def(
      "conv3x3(Tensor input, Tensor filter, Tensor? bias, Tensor? skip, int outputs, "
      "int resample, int activation) -> Tensor");
  m.def("conv3x3_weight_gradient(Tensor input, Tensor output_gradient, bool upsample) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(dgm_core, CPU, m) {
  m.impl("conv3x3_filter", TORCH_BOX(&conv3x3_filter));
  m.impl("conv3x3", TORCH_BOX(&conv3x3));
  m.impl("conv3x3_weight_gradient", TORCH_BOX(&conv3x3_weight_gradient));
}

}  // namespace dgm::conv
