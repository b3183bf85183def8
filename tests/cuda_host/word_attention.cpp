// Runs word attention's CUDA kernels, forward and backward, on the files that the test wrote.
#include "shim.h"

#include "buffer.h"
#include "tensor_cores.h"
#include "word_attention/cuda_kernel.cuh"
#include "word_attention/cuda_tensor_cores.cuh"

int main() {
  using namespace dgm::attention;
  Buffer settings("settings"), words("words"), lengths("lengths"), features("features");
  Buffer context("context"), weights("weights"), context_gradient("context_gradient");
  Buffer weights_gradient("weights_gradient"), features_gradient("features_gradient");
  Buffer words_gradient("words_gradient");

  const int64_t* s = settings.as<int64_t>();
  Problem p{static_cast<dgm::Dtype>(s[0]), s[1], s[2], s[3], s[4], s[5], words.as<float>(),
            lengths.as<int64_t>()};
  const bool channels_last = s[6];
  // Each line of an image, contiguous in memory, has s[7] unused elements before it and s[8] after.
  const auto planes = [&](Buffer& buffer, int64_t channels, bool last) {
    if (!buffer.as()) return Planes{};
    const int64_t line = s[7] + (last ? channels : p.pixels) + s[8];
    char* const data = buffer.as<char>() + s[7] * (p.dtype == dgm::Dtype::float32 ? 4 : 2);
    return Planes{data, line * (last ? p.pixels : channels), last ? 1 : line, last ? line : 1};
  };
  const auto launch = [&](bool backward) {
    if (!s[9]) return gpu::launch(p, backward, nullptr);
    if (!tensor_cores::takes(p)) throw std::runtime_error("tensor cores do not take this");
    tensor_cores::launch(p, backward, nullptr);
  };
  p.features = planes(features, p.channels, channels_last);
  p.context = planes(context, p.channels, channels_last);
  p.weights = planes(weights, p.max_words, false);  // an empty file leaves them out
  launch(false);

  p.context = planes(context_gradient, p.channels, channels_last);
  p.weights = planes(weights_gradient, p.max_words, false);
  p.features_gradient = planes(features_gradient, p.channels, channels_last);
  p.words_gradient = words_gradient.as<float>();
  launch(true);
}
