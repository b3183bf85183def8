// Checks and allocation, shared by the CPU and CUDA entry points. A Device supplies
// run(problem, tensor).
#pragma once

#include <tuple>

#include "common/tensors.h"
#include "damsm_scores/problem.h"

namespace dgm::damsm {

// The tensors are replaced by those that the problem points into.
inline Problem describe(Tensor& regions, Tensor& words, Tensor& lengths, double gamma1,
                        double gamma2) {
  DGM_CHECK(regions.dim() == 3 && words.dim() == 3 && regions.size(2) == words.size(2) &&
                regions.size(1) > 0 && regions.size(2) > 0 && has_shape(lengths, {words.size(0)}),
            "damsm_scores: expected regions [B, R, D], words [M, L, D] and lengths [M]");
  DGM_CHECK(lengths.scalar_type() == ScalarType::Long && on_same_device(lengths, regions),
            "damsm_scores: lengths must be int64, on the regions' device");
  lengths = torch::stable::contiguous(lengths);
  return {regions.size(0),
          regions.size(1),
          regions.size(2),
          words.size(0),
          words.size(1),
          float(gamma1),
          float(gamma2),
          dense_floats(regions, regions),
          dense_floats(words, regions),
          static_cast<const int64_t*>(lengths.data_ptr())};
}

// Returns the scores, and with `keep` what spares backward some work.
template <typename Device>
std::tuple<Tensor, Tensor> forward(Tensor regions, Tensor words, Tensor lengths, double gamma1,
                                   double gamma2, bool keep) {
  Problem p = describe(regions, words, lengths, gamma1, gamma2);
  const int64_t image_floats = p.captions * p.max_words * 2 * p.regions;
  DGM_CHECK(!keep || regions.is_cpu(), "damsm_scores: only the CPU kernel keeps anything");
  if (keep) p.kept_images = smaller(p.images, kMostKeptFloats / (image_floats + 1));
  Tensor kept = torch::stable::new_empty(regions, {p.kept_images, image_floats});
  prefer_huge_pages(kept);
  p.kept = dense_floats(kept, regions);
  Tensor scores = torch::stable::new_empty(regions, {p.images, p.captions});
  p.scores = dense_floats(scores, regions);
  if (scores.numel() > 0) Device::run(p, regions);
  return {scores, kept};
}

template <typename Device>
std::tuple<Tensor, Tensor> backward(Tensor gradient, Tensor regions, Tensor words, Tensor lengths,
                                    Tensor kept, double gamma1, double gamma2) {
  Problem p = describe(regions, words, lengths, gamma1, gamma2);
  DGM_CHECK(has_shape(gradient, {p.images, p.captions}),
            "damsm_scores: the gradient must be [B, M]");
  DGM_CHECK(kept.dim() == 2 && kept.size(1) == p.captions * p.max_words * 2 * p.regions,
            "damsm_scores: what was kept is not of these inputs");
  p.kept_images = kept.size(0);
  p.kept = dense_floats(kept, regions);
  Tensor of_regions = torch::stable::new_zeros(regions, regions.sizes());
  Tensor of_words = torch::stable::new_zeros(words, words.sizes());
  p.scores = dense_floats(gradient, regions);
  p.regions_gradient = dense_floats(of_regions, regions);
  p.words_gradient = dense_floats(of_words, regions);
  if (gradient.numel() > 0) Device::run(p, regions);
  return {of_regions, of_words};
}

}  // namespace dgm::damsm
