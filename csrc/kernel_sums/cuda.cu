// The CUDA entry points of the kernel sums.
#include "common/cuda_stream.cuh"
#include "kernel_sums/cuda_kernel.cuh"
#include "kernel_sums/operator.h"

namespace dgm::pairs {
namespace {

struct Cuda {
  static int64_t slices(const Problem& p) { return gpu::slices(p); }
  static int64_t total_count(const Problem& p) { return gpu::block_count(p); }
  static void run(const Problem& p, const Tensor& like) {
    on_current_stream(like, [&](cudaStream_t stream) { gpu::launch(p, stream); });
  }
};

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(dgm_core, CUDA, m) {
  m.impl("mmd2", TORCH_BOX(&mmd2<Cuda>));
  m.impl("kernel_sums", TORCH_BOX(&kernel_sums<Cuda>));
}

}  // namespace dgm::pairs
