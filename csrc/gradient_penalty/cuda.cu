// The CUDA entry points of the gradient penalty's kernels.
#include "common/cuda_stream.cuh"
#include "gradient_penalty/cuda_kernel.cuh"
#include "gradient_penalty/operator.h"

namespace dgm::penalty {
namespace {

struct Cuda {
  template <typename Problem>
  static void run(const Problem& p, const Tensor& like) {
    on_current_stream(like, [&](cudaStream_t stream) { gpu::launch(p, stream); });
  }
};

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(dgm_core, CUDA, m) {
  m.impl("mix_rows", TORCH_BOX(&mix_rows<Cuda>));
  m.impl("norm_penalties", TORCH_BOX(&norm_penalties<Cuda>));
}

}  // namespace dgm::penalty
