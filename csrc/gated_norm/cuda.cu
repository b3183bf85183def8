// The CUDA entry points of the norm, and of the same last pass for a convolution's bias.
#include <optional>
#include <tuple>

#include "common/cuda_stream.cuh"
#include "gated_norm/cuda_kernel.cuh"

namespace dgm::gated_norm {
namespace {

namespace stable = torch::stable;
using Triple = std::tuple<Tensor, Tensor, Tensor>;

// A problem, with the tensors that it points into.
struct Job {
  Tensor rows, other;
  gpu::Problem p{};

  Job(const Tensor& input, bool gated, double slope) : rows(aligned_rows(input)) {
    DGM_CHECK(input.size(1) % ((1 + gated) * gpu::kPack) == 0 && input.numel() > 0,
              "gated_norm: on a GPU it needs rows, and output channels in fours");
    p.dtype = dtype_of(input), p.gated = gated, p.slope = slope, p.input = rows.data_ptr();
    p.rows = input.numel() / input.size(1), p.width = input.size(1) / (1 + gated);
  }

  static Tensor aligned_rows(const Tensor& images) {
    const Tensor rows = pixel_rows(images);
    return reinterpret_cast<uintptr_t>(rows.data_ptr()) % 16 ? stable::clone(rows) : rows;
  }

  const void* like_output(const Tensor& images) {
    other = aligned_rows(images);
    DGM_CHECK(has_shape(other, {rows.size(0), rows.size(1), rows.size(2), p.width}) &&
                  other.scalar_type() == rows.scalar_type() && on_same_device(other, rows),
              "gated_norm: a skip or a gradient does not match the output");
    return other.data_ptr();
  }

  float* by_channel(Tensor& values) const {
    DGM_CHECK(has_shape(values, {p.channels()}), "gated_norm: expected ", p.channels(), " values");
    return dense_floats(values, rows);
  }

  Triple run(int64_t channels, float*& first, float*& second) {
    Tensor vectors[] = {new_scratch(rows, p.channels()), new_scratch(rows, p.channels())};
    const Tensor partial = new_scratch(rows, 2 * p.channels() * p.slices());
    first = by_channel(vectors[0]), second = by_channel(vectors[1]);
    p.partial = static_cast<float*>(partial.data_ptr());
    return {run(channels), vectors[0], vectors[1]};
  }

  Tensor run(int64_t channels) {
    const Tensor result =
        new_images(rows, {rows.size(0), channels, rows.size(1), rows.size(2)}, true);
    p.result = result.data_ptr();
    on_current_stream(rows, [&](cudaStream_t stream) { gpu::launch(p, stream); });
    return result;
  }
};

Triple forward(Tensor input, Tensor weight, Tensor bias, std::optional<Tensor> skip, double epsilon,
               bool gated, double slope) {
  Job job(input, gated, slope);
  gpu::Problem& p = job.p;
  p.weight = job.by_channel(weight), p.bias = job.by_channel(bias), p.epsilon = epsilon;
  if (skip) p.skip = job.like_output(*skip);
  return job.run(p.width, p.mean, p.variance);
}

Triple backward(Tensor gradient, Tensor input, Tensor weight, Tensor bias, Tensor mean,
                Tensor variance, double epsilon, bool gated, double slope) {
  Job job(input, gated, slope);
  gpu::Problem& p = job.p;
  p.weight = job.by_channel(weight), p.bias = job.by_channel(bias), p.epsilon = epsilon;
  p.mean = job.by_channel(mean), p.variance = job.by_channel(variance);
  p.gradient = job.like_output(gradient);
  return job.run(p.channels(), p.weight_gradient, p.bias_gradient);
}

Tensor bias_activation(Tensor input, Tensor bias, std::optional<Tensor> skip, bool gated,
                       double slope) {
  Job job(input, gated, slope);
  job.p.bias = job.by_channel(bias);
  if (skip) job.p.skip = job.like_output(*skip);
  return job.run(job.p.width);
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(dgm_core, CUDA, m) {
  m.impl("gated_norm", TORCH_BOX(&forward));
  m.impl("gated_norm_backward", TORCH_BOX(&backward));
  m.impl("bias_activation", TORCH_BOX(&bias_activation));
}

}  // namespace dgm::gated_norm
