// Word attention's CUDA entry points.
#include "common/cuda_stream.cuh"
#include "word_attention/cuda_kernel.cuh"
#include "word_attention/cuda_tensor_cores.cuh"
#include "word_attention/operator.h"

namespace dgm::attention {
namespace {

// Whether the code that this GPU loaded was compiled for sm_80 or later.
bool has_tensor_core_code() {
  cudaFuncAttributes found{};
  cudaFuncGetAttributes(&found, tensor_cores::forward_kernel<BFloat16, 2>);
  return found.ptxVersion >= 80;
}

struct Cuda {
  static int64_t slices(const Problem& p) { return gpu::slices(p); }

  static void run(const Problem& p, const Tensor& like, bool backward) {
    DGM_CHECK(p.max_words <= gpu::kMaxWords, "word_attention: the CUDA kernel takes at most ",
              gpu::kMaxWords, " words");
    DGM_CHECK(p.batch * p.slices <= INT32_MAX, "word_attention: the batch is too large");
    on_current_stream(like, [&](cudaStream_t stream) {
      tensor_cores::takes(p) && has_tensor_core_code() ? tensor_cores::launch(p, backward, stream)
                                                       : gpu::launch(p, backward, stream);
    });
  }

  static void forward(const Problem& p, const Tensor& like) { run(p, like, false); }
  static void backward(const Problem& p, const Tensor& like) { run(p, like, true); }
};

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(dgm_core, CUDA, m) {
  m.impl("word_attention", TORCH_BOX(&forward<Cuda>));
  m.impl("word_attention_backward", TORCH_BOX(&backward<Cuda>));
}

}  // namespace dgm::attention
