// Schemas of the gradient penalty's kernels, and their CPU entry points.
#include "gradient_penalty/operator.h"

namespace dgm::penalty {
namespace {

struct Cpu {
  template <typename Problem>
  static void over_rows(void (*kernel)(const Problem&, Range), const Problem& p) {
    torch::stable::parallel_for(0, p.rows, ceil_div(1 << 15, p.width + 1),
                                [&](int64_t begin, int64_t end) { kernel(p, {begin, end}); });
  }

  static void run(const Mix& p, const Tensor&) { over_rows(DGM_CPU_KERNEL(mix_samples), p); }
  static void run(const Norms& p, const Tensor&) { over_rows(DGM_CPU_KERNEL(penalise_norms), p); }
};

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(dgm_core, m) {
  m.def("mix_rows(Tensor first, Tensor? second, Tensor amounts) -> Tensor");
  m.def("norm_penalties(Tensor gradients, float target, bool one_sided) -> (Tensor, Tensor)");
}

STABLE_TORCH_LIBRARY_IMPL(dgm_core, CPU, m) {
  m.impl("mix_rows", TORCH_BOX(&mix_rows<Cpu>));
  m.impl("norm_penalties", TORCH_BOX(&norm_penalties<Cpu>));
}

}  // namespace dgm::penalty
