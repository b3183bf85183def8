// Runs word attention's CUDA kernels, forward and backward, on the files that the test wrote.
#include "shim.h"

#include "buffer.h"
#include "word_attention/cuda_kernel.cuh"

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
  const auto planes = [&](Buffer& buffer, int64_t channels, bool last) {
    return Planes{buffer.as(), channels * p.pixels, last ? 1 : p.pixels, last ? channels : 1};
  };
  p.features = planes(features, p.channels, channels_last);
  p.context = planes(context, p.channels, channels_last);
  p.weights = planes(weights, p.max_words, false);  // an empty file leaves them out
  gpu::launch(p, false, nullptr);

  p.context = planes(context_gradient, p.channels, channels_last);
  p.weights = planes(weights_gradient, p.max_words, false);
  p.features_gradient = planes(features_gradient, p.channels, channels_last);
  p.words_gradient = words_gradient.as<float>();
  gpu::launch(p, true, nullptr);
}
