// DAMSM's score of every image against every caption. For one image with regions R and one word w:
//   S = w Rᵀ,  P = softmax of S over the caption's words,  α = exp(γ1 P),  c = α R,
//   cos = (α·S) / (|c| |w|).
// The cosine ignores α's scale, so α is not normalised. Backward recomputes these. With
//   a = dcos / (|c| |w|),  b = −dcos · cos / |c|²,  e = −dcos · cos / |w|²,  H = c Rᵀ:
//   dP = γ1 α ∘ (a S + b H),  dS = softmax backward of dP + a α,
//   dw = dS R + e w,  dR = dSᵀ w + b αᵀ c.
#pragma once

#include <cmath>

#include "common/isa.h"
#include "common/numbers.h"

namespace dgm::damsm {

struct Problem {
  int64_t images, regions, dimensions, captions, max_words;
  float gamma1, gamma2;
  const float* region_codes;  // [images, regions, dimensions]
  const float* word_codes;    // [captions, max_words, dimensions]
  const int64_t* lengths;
  float* scores;  // [images, captions]; backward reads their gradient here
  float *regions_gradient, *words_gradient;  // zeroed; null in the forward direction
  // On the CPU, forward leaves S and H of the first images here, and backward skips their products.
  int64_t kept_images = 0;
  float* kept = nullptr;  // [kept_images, captions · max_words, 2, regions], words packed
};

constexpr int64_t kMostKeptFloats = 8'000'000;  // glibc reuses blocks only up to 32 MiB

// What is known of one word, given one image.
struct Word {
  float dot, context_square, square;  // c·w, |c|² and |w|²
  float mass;                         // Σ α, by which c exceeds the normalised context
  float cosine, a, b, e;
};

// Completes a caption's words, and returns its score.
C10_HOST_DEVICE inline float score_caption(Word* words, int64_t length, float gamma2,
                                           float gradient) {
  constexpr float kTiny = 1e-16f;  // as torch, norms count as at least 1e-8
  float peak = -INFINITY, total = 0;
  for (Word* word = words; word < words + length; ++word) {
    const float context = fmaxf(word->context_square, kTiny * word->mass * word->mass);
    word->a = 1 / (sqrtf(context) * sqrtf(fmaxf(word->square, kTiny)));
    word->cosine = word->dot * word->a;
    peak = fmaxf(peak, gamma2 * word->cosine);
  }
  for (Word* word = words; word < words + length; ++word) {
    total += word->e = expf(gamma2 * word->cosine - peak);
  }
  for (Word* word = words; word < words + length; ++word) {
    const float of_cosine = gradient * gamma2 * word->e / total;
    word->a *= of_cosine;
    const bool has_context = word->context_square > kTiny * word->mass * word->mass;
    word->b = has_context ? -of_cosine * word->cosine / word->context_square : 0;
    word->e = word->square > kTiny ? -of_cosine * word->cosine / word->square : 0;
  }
  return peak + logf(total);
}

constexpr int64_t kWordFloats = sizeof(Word) / sizeof(float);

// On the CPU, the real words of all captions are packed into rows.
struct Packed {
  const int64_t* starts;  // [captions + 1]: each caption's first row
  const float* rows;      // [starts[captions], padded_stride(dimensions)]
  const float* squares;
  int64_t slices;  // an image's captions are shared among this many work items
  int64_t chunk;   // the most rows at a time
};

constexpr int64_t region_columns(const Problem& p) { return round_up(p.regions, 32); }

constexpr int64_t cpu_scratch_size(const Problem& p, const Packed& packed) {
  const int64_t rows = round_up(p.dimensions, 16) + 2 * region_columns(p) + 5 * packed.chunk;
  return rows * padded_stride(region_columns(p)) + 2 * p.regions * padded_stride(p.dimensions) +
         packed.chunk * kWordFloats;
}

}  // namespace dgm::damsm

namespace dgm {
// Backward adds to `of_rows`, shaped as the packed rows, and writes the item's `of_regions`.
DGM_DECLARE_CPU_KERNEL(void match_image(const damsm::Problem&, const damsm::Packed&, int64_t item,
                                        float* scratch, float* of_rows, float* of_regions))
}  // namespace dgm
