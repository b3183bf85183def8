// The CUDA entry points of DAMSM's scores.
#include "common/cuda_stream.cuh"
#include "damsm_scores/cuda_kernel.cuh"
#include "damsm_scores/operator.h"

namespace dgm::damsm {
namespace {

struct Cuda {
  static void run(const Problem& p, const Tensor& like) {
    const int64_t blocks = smaller(p.images * p.captions, gpu::kMaxBlocks);
    const Tensor workspace = new_scratch(like, blocks * gpu::workspace_size(p));
    on_current_stream(like, [&](cudaStream_t stream) {
      gpu::launch(p, blocks, static_cast<float*>(workspace.data_ptr()), stream);
    });
  }
};

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(dgm_core, CUDA, m) {
  m.impl("damsm_scores", TORCH_BOX(&forward<Cuda>));
  m.impl("damsm_scores_backward", TORCH_BOX(&backward<Cuda>));
}

}  // namespace dgm::damsm
