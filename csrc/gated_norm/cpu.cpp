// Schemas, checks and per-channel arithmetic of the gated norm.
#include <algorithm>
#include <cmath>
#include <optional>
#include <tuple>
#include <vector>

#include "common/tensors.h"
#include "gated_norm/problem.h"

namespace dgm::gated_norm {
namespace {

namespace stable = torch::stable;
using Triple = std::tuple<Tensor, Tensor, Tensor>;

// A problem, with the tensors and coefficients that it points into.
struct Job {
  Tensor rows;
  int64_t channels;
  std::vector<float> centre, scale, shift, slope, offset;
  Problem problem;

  explicit Job(const Tensor& input) : rows(pixel_rows(input)), channels(input.size(1)) {
    DGM_CHECK(channels % 2 == 0 && input.numel() > channels,
              "gated_norm: it needs an even channel count, and more than one value a channel");
    for (auto* values : {&centre, &scale, &shift, &slope, &offset}) values->resize(channels);
    problem = {input.numel() / channels,
               channels / 2,
               cpu_floats(rows),
               nullptr,
               nullptr,
               centre.data(),
               scale.data(),
               shift.data(),
               slope.data(),
               offset.data()};
  }

  const float* by_channel(const Tensor& values) const {
    DGM_CHECK(has_shape(values, {channels}) && values.is_contiguous(),
              "gated_norm: expected a contiguous vector of ", channels, " values");
    return cpu_floats(values);
  }

  std::vector<double> sums() const {
    const int64_t workers = thread_count(), size = 2 * channels;
    std::vector<double> totals(workers * size);
    const auto kernel = DGM_CPU_KERNEL(gated_norm_sums);
    for_each_in_parallel(workers, [&](int64_t worker) {
      kernel(problem, share_of(problem.rows, worker, workers), &totals[worker * size]);
    });
    for (int64_t i = size; i < workers * size; ++i) totals[i % size] += totals[i];
    return totals;
  }

  Tensor apply(int64_t result_channels) {
    const Tensor result =
        new_images(rows, {rows.size(0), result_channels, rows.size(1), rows.size(2)}, true);
    problem.result = cpu_floats(result);
    const auto kernel = DGM_CPU_KERNEL(gated_norm_apply);
    stable::parallel_for(0, problem.rows, 64,
                         [&](int64_t begin, int64_t end) { kernel(problem, {begin, end}); });
    return result;
  }
};

// Returns the output, and the batch's mean and biased variance.
Triple forward(Tensor input, Tensor weight, Tensor bias, std::optional<Tensor> skip, double epsilon,
               bool gated, double slope) {
  DGM_CHECK(gated && !skip && slope == 1, "gated_norm: the CPU kernel has only the gate");
  Job job(input);
  const float *gamma = job.by_channel(weight), *beta = job.by_channel(bias);
  const Tensor mean = stable::empty_like(weight), variance = stable::empty_like(weight);
  float *means = cpu_floats(mean), *variances = cpu_floats(variance);
  std::copy_n(job.problem.input, job.channels, job.centre.begin());  // avoids cancellation
  const std::vector<double> sums = job.sums();
  for (int64_t c = 0; c < job.channels; ++c) {
    const double drift = sums[c] / job.problem.rows;
    means[c] = job.centre[c] += drift;
    variances[c] = std::max(sums[job.channels + c] / job.problem.rows - drift * drift, 0.0);
    job.scale[c] = gamma[c] / std::sqrt(variances[c] + epsilon);
    job.shift[c] = beta[c];
  }
  return {job.apply(job.channels / 2), mean, variance};
}

Triple backward(Tensor gradient, Tensor input, Tensor weight, Tensor bias, Tensor mean,
                Tensor variance, double epsilon, bool gated, double slope) {
  DGM_CHECK(gated && slope == 1, "gated_norm: the CPU kernel has only the gate");
  Job job(input);
  DGM_CHECK(has_shape(gradient, {input.size(0), job.channels / 2, input.size(2), input.size(3)}),
            "gated_norm: the gradient must have the output's shape");
  gradient = pixel_rows(gradient);
  job.problem.output_gradient = cpu_floats(gradient);
  const float *gamma = job.by_channel(weight), *variances = job.by_channel(variance);
  std::copy_n(job.by_channel(mean), job.channels, job.centre.begin());
  std::copy_n(job.by_channel(bias), job.channels, job.shift.begin());
  for (int64_t c = 0; c < job.channels; ++c) {
    job.scale[c] = gamma[c] / std::sqrt(variances[c] + epsilon);
  }
  const std::vector<double> sums = job.sums();
  const Tensor weight_gradient = stable::empty_like(weight),
               bias_gradient = stable::empty_like(bias);
  float *of_weight = cpu_floats(weight_gradient), *of_bias = cpu_floats(bias_gradient);
  for (int64_t c = 0; c < job.channels; ++c) {
    const double spread = variances[c] + epsilon, correlation = sums[job.channels + c];
    of_bias[c] = sums[c];
    of_weight[c] = correlation / std::sqrt(spread);
    job.offset[c] = -job.scale[c] * sums[c] / job.problem.rows;
    job.slope[c] = -job.scale[c] * correlation / (spread * job.problem.rows);
  }
  return {job.apply(job.channels), weight_gradient, bias_gradient};
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(dgm_core, m) {
  m.def(
      "gated_norm(Tensor input, Tensor weight, Tensor bias, Tensor? skip, float epsilon, "
      "bool gated, float slope) -> (Tensor, Tensor, Tensor)");
  m.def(
      "gated_norm_backward(Tensor gradient, Tensor input, Tensor weight, Tensor bias, "
      "Tensor mean, Tensor variance, float epsilon, bool gated, float slope) "
      "-> (Tensor, Tensor, Tensor)");
  m.def(
      "bias_activation(Tensor input, Tensor bias, Tensor? skip, bool gated, float slope) "
      "-> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(dgm_core, CPU, m) {
  m.impl("gated_norm", TORCH_BOX(&forward));
  m.impl("gated_norm_backward", TORCH_BOX(&backward));
}

}  // namespace dgm::gated_norm
