// Schemas of DAMSM's scores, and their packing and threading on the CPU.
#include <algorithm>
#include <numeric>
#include <vector>

#include "damsm_scores/operator.h"

namespace dgm::damsm {
namespace {

void add_to(float* target, const float* source, int64_t count) {
  for (int64_t i = 0; i < count; ++i) target[i] += source[i];
}

struct Cpu {
  static void run(const Problem& p, const Tensor& like) {
    std::vector<int64_t> starts{0};
    for (int64_t m = 0; m < p.captions; ++m) {
      DGM_CHECK(p.lengths[m] >= 1 && p.lengths[m] <= p.max_words,
                "damsm_scores: lengths must be between 1 and ", p.max_words);
      starts.push_back(starts.back() + p.lengths[m]);
    }
    const auto for_each_word = [&](const auto& visit) {  // visit(packed row, offset in the tensor)
      for_each_in_parallel(p.captions, [&](int64_t m) {
        for (int64_t l = 0; l < p.lengths[m]; ++l)
          visit(starts[m] + l, (m * p.max_words + l) * p.dimensions);
      });
    };

    const bool backward = p.words_gradient;
    const int64_t stride = padded_stride(p.dimensions), row_floats = starts.back() * stride;
    const int64_t slices = smaller(ceil_div(thread_count(), p.images), p.captions);
    const int64_t items = p.images * slices, workers = smaller(thread_count(), items);
    const int64_t image_floats = p.regions * p.dimensions;
    const Tensor rows = torch::stable::new_zeros(like, {1 + backward * workers, row_floats});
    const Tensor sliced = new_scratch(like, backward && slices > 1 ? items * image_floats : 0);
    float* const words = cpu_floats(rows);
    float* const of_regions = slices > 1 ? cpu_floats(sliced) : p.regions_gradient;
    std::vector<float> squares(starts.back());
    for_each_word([&](int64_t row, int64_t offset) {
      const float* word = p.word_codes + offset;
      std::copy_n(word, p.dimensions, words + row * stride);
      squares[row] = std::transform_reduce(word, word + p.dimensions, word, 0.f);
    });

    const int64_t chunk = smaller(starts.back(), std::max<int64_t>(p.max_words, 108));
    const Packed packed{starts.data(), words, squares.data(), slices, chunk};
    const int64_t scratch_size = cpu_scratch_size(p, packed);
    const auto kernel = DGM_CPU_KERNEL(match_image);
    parallel_with_scratch(like, workers, scratch_size, [&](Range own, float* scratch) {
      std::fill_n(scratch, scratch_size, 0.f);
      float* of_rows = backward ? words + (1 + own.begin) * row_floats : nullptr;
      for (int64_t item = own.begin; item < items; item += workers) {  // kept images cost less
        kernel(p, packed, item, scratch, of_rows,
               backward ? of_regions + item * image_floats : nullptr);
      }
    });
    if (!backward) return;

    for_each_word([&](int64_t row, int64_t offset) {
      for (int64_t worker = 1; worker <= workers; ++worker) {
        add_to(p.words_gradient + offset, words + worker * row_floats + row * stride, p.dimensions);
      }
    });
    for (int64_t item = 0; slices > 1 && item < items; ++item) {
      add_to(p.regions_gradient + item / slices * image_floats, of_regions + item * image_floats,
             image_floats);
    }
  }
};

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(dgm_core, m) {
  m.def(
      "damsm_scores(Tensor regions, Tensor words, Tensor lengths, float gamma1, float gamma2, "
      "bool keep=False) -> (Tensor, Tensor)");
  m.def(
      "damsm_scores_backward(Tensor gradient, Tensor regions, Tensor words, Tensor lengths, "
      "Tensor kept, float gamma1, float gamma2) -> (Tensor, Tensor)");
}

STABLE_TORCH_LIBRARY_IMPL(dgm_core, CPU, m) {
  m.impl("damsm_scores", TORCH_BOX(&forward<Cpu>));
  m.impl("damsm_scores_backward", TORCH_BOX(&backward<Cpu>));
}

}  // namespace dgm::damsm
