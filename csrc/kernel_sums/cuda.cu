// The CUDA entry points of the kernel sums.
#include "common/cuda_queue.cuh"
#include "kernel_sums/cuda_direct.cuh"
#include "kernel_sums/cuda_tiled.cuh"
#include "kernel_sums/operator.h"

namespace dgm::pairs {
namespace {

struct Cuda {
  static int64_t slices(const Problem& p) { return direct::takes(p) ? direct::slices(p) : 1; }

  static int64_t total_count(const Problem& p) {
    return direct::takes(p) ? direct::block_count(p) : p.a_count;
  }

  static void run(const Problem& p, const Tensor& like) {
    if (direct::takes(p)) {
      on_current_stream(like, [&](cudaStream_t stream) { direct::launch(p, stream); });
    } else {
      on_current_queue(like, [&](const Queue& queue) { tiled::launch(p, queue); });
    }
  }
};

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(dgm_core, CUDA, m) {
  m.impl("mmd2", TORCH_BOX(&mmd2<Cuda>));
  m.impl("kernel_sums", TORCH_BOX(&kernel_sums<Cuda>));
}

}  // namespace dgm::pairs
