// The CUDA entry points of DAMSM's scores.
#include "common/cuda_queue.cuh"
#include "damsm_scores/cuda_tiled.cuh"
#include "damsm_scores/operator.h"

namespace dgm::damsm {
namespace {

struct Cuda {
  static void run(const Problem& p, const Tensor& like) {
    DGM_CHECK(p.max_words > 0, "damsm_scores: captions need at least one word");
    on_current_queue(like, [&](const Queue& queue) { gpu::launch(p, queue); });
  }
};

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(dgm_core, CUDA, m) {
  m.impl("damsm_scores", TORCH_BOX(&forward<Cuda>));
  m.impl("damsm_scores_backward", TORCH_BOX(&backward<Cuda>));
}

}  // namespace dgm::damsm
