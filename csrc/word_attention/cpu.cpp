// Word attention's schemas, and its CPU entry points.
#include <numeric>

#include "word_attention/operator.h"

namespace dgm::attention {
namespace {

struct Cpu {
  // Enough slices for every thread to get the same number of items.
  static int64_t slices(const Problem& p) {
    const int64_t threads = thread_count();
    return smaller(threads / std::gcd(threads, p.batch), ceil_div(p.pixels, kCpuBlock));
  }

  static void run(void (*kernel)(const Problem&, Range, float*), const Problem& p,
                  const Tensor& like) {
    for (int64_t image = 0; image < p.batch; ++image) {
      DGM_CHECK(p.lengths[image] >= 1 && p.lengths[image] <= p.max_words,
                "word_attention: lengths must be between 1 and ", p.max_words);
    }
    parallel_with_scratch(like, p.batch * p.slices, cpu_scratch_size(p),
                          [&](Range items, float* scratch) { kernel(p, items, scratch); });
  }

  static void forward(const Problem& p, const Tensor& like) {
    run(DGM_CPU_KERNEL(attend), p, like);
  }

  static void backward(const Problem& p, const Tensor& like) {
    run(DGM_CPU_KERNEL(attend_backward), p, like);
  }
};

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(dgm_core, m) {
  m.def(
      "word_attention(Tensor features, Tensor words, Tensor lengths, bool with_weights) "
      "-> (Tensor, Tensor)");
  m.def(
      "word_attention_backward(Tensor context_gradient, Tensor? weights_gradient, "
      "Tensor features, Tensor words, Tensor lengths) -> (Tensor, Tensor)");
}

STABLE_TORCH_LIBRARY_IMPL(dgm_core, CPU, m) {
  m.impl("word_attention", TORCH_BOX(&forward<Cpu>));
  m.impl("word_attention_backward", TORCH_BOX(&backward<Cpu>));
}

}  // namespace dgm::attention
