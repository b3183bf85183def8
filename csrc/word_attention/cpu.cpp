// Word attention's schemas, and its CPU entry points.
#include <atomic>

#include "word_attention/operator.h"

namespace dgm::attention {
namespace {

struct Cpu {
  // Captions differ in length, so each thread needs many items for all to end together.
  static int64_t slices(const Problem& p) {
    const int64_t wanted = ceil_div(16 * (thread_count() - 1) + 1, p.batch);
    return smaller(wanted, ceil_div(p.pixels, 4 * kCpuBlock));
  }

  static void run(void (*kernel)(const Problem&, int64_t, float*), const Problem& p,
                  const Tensor& like) {
    for (int64_t image = 0; image < p.batch; ++image) {
      DGM_CHECK(p.lengths[image] >= 1 && p.lengths[image] <= p.max_words,
                "word_attention: lengths must be between 1 and ", p.max_words);
    }
    const int64_t items = p.batch * p.slices;
    std::atomic<int64_t> next = 0;
    parallel_with_scratch(like, items, cpu_scratch_size(p), [&](Range, float* scratch) {
      for (int64_t item; (item = next++) < items;) kernel(p, item, scratch);
    });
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
