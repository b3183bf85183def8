// DAMSM's CPU kernel: one image against a few captions at a time, with regions along the lanes.
// The contexts are never formed. With G = R Rᵀ, |c|² = α G αᵀ and H = α G, and symmetric matrices
// are computed by halves. Included by isa_kernels.h.

namespace damsm_kernel {
using namespace dgm::damsm;

constexpr int64_t kStrip = 2 * kLanes;

// The part of a · b on and above the diagonal, in whole strips.
template <bool Accumulate>
void upper_product(Scalars a, Rows<const float> b, Rows<float> c, int64_t size, int64_t depth) {
  for (int64_t i = 0; i < size; i += kStrip) {
    const int64_t end = smaller(i + kStrip, size);
    product<Accumulate>(a, {b.data + i, b.stride}, {c.data + i, c.stride}, end, end - i, depth);
  }
}

void mirror(Rows<float> matrix, int64_t size) {
  for (int64_t i = kStrip; i < size; i += kStrip) {
    transpose({matrix.data + i, matrix.stride}, i, smaller(kStrip, size - i),
              {matrix[i], matrix.stride});
  }
}

DGM_INLINE float dot(const float* a, const float* b, int64_t count) {
  Vec sum{};
  for (int64_t i = 0; i < count; i += kLanes) sum += load(a + i) * load(b + i);
  return sum_lanes(sum);
}

// α, scaled to at most one, and zero past the last region. Returns its sum.
float focus(const Problem& p, const float* shares, float* alpha) {
  const float regions = p.regions;
  const bool mild =
      p.gamma1 >= 0 && p.gamma1 <= 8;  // shares are under 1, so γ1 will do as the peak
  Vec peaks = splat(mild ? p.gamma1 : -INFINITY), column = lane_numbers();
  for (int64_t i = 0; i < p.regions && !mild; i += kLanes, column += float(kLanes)) {
    peaks = column < regions ? maximum(p.gamma1 * load(shares + i), peaks) : peaks;
  }
  const float peak = max_lane(peaks);
  column = lane_numbers();
  Vec mass{};
  for (int64_t i = 0; i < p.regions; i += kLanes, column += float(kLanes)) {
    const Vec weight = column < regions ? exponential(p.gamma1 * load(shares + i) - peak) : Vec{};
    store(alpha + i, weight);
    mass += weight;
  }
  return sum_lanes(mass);
}

struct Workspace {
  Rows<float> transposed, gram, spread, scores, shares, alpha, mixed, scaled, regions, of_regions;
  Word* words;

  Workspace(const Problem& p, const Packed& packed, float* next) {
    const auto take = [&](int64_t rows, int64_t columns) {
      const int64_t stride = padded_stride(columns);
      return Rows<float>{std::exchange(next, next + rows * stride), stride};
    };
    const int64_t columns = region_columns(p);
    transposed = take(round_up(p.dimensions, 16), columns);
    for (Rows<float>* square : {&gram, &spread}) *square = take(columns, columns);
    for (Rows<float>* block : {&scores, &shares, &alpha, &mixed, &scaled})
      *block = take(packed.chunk, columns);
    for (Rows<float>* block : {&regions, &of_regions}) *block = take(p.regions, p.dimensions);
    words = reinterpret_cast<Word*>(next);
  }
};

void prepare_image(const Problem& p, int64_t image, const Workspace& w) {
  const float* source = p.region_codes + image * p.regions * p.dimensions;
  for (int64_t r = 0; r < p.regions; ++r) {
    std::copy_n(source + r * p.dimensions, p.dimensions, w.regions[r]);
  }
  const bool kept = image < p.kept_images;
  if (p.words_gradient) {
    std::fill_n(w.spread.data, p.regions * w.spread.stride, 0.f);
    std::fill_n(w.of_regions.data, p.regions * w.of_regions.stride, 0.f);
    if (kept) return;
  }
  transpose(w.regions, p.regions, p.dimensions, w.transposed);
  upper_product<false>(w.regions.as_left(), w.transposed, w.gram, p.regions, p.dimensions);
  if (p.words_gradient || kept) return mirror(w.gram, p.regions);
  // Only α G αᵀ is needed, so G is folded onto its upper part.
  for (int64_t r = 0; r < p.regions; ++r) {
    for (int64_t i = (r / kStrip + 1) * kStrip; i < p.regions; i += kLanes) {
      store(w.gram[r] + i, 2.f * load(w.gram[r] + i));
    }
  }
}

// Leaves dS in w.mixed and b·α in w.scaled, for the caption in rows [first, first + length).
void caption_backward(const Problem& p, const Workspace& w, int64_t first, int64_t length) {
  for (int64_t row = first; row < first + length; ++row) {
    const Word word = w.words[row];
    for (int64_t i = 0; i < p.regions; i += kLanes) {
      const Vec alpha = load(w.alpha[row] + i);
      const Vec of_alpha = word.a * load(w.scores[row] + i) + word.b * load(w.mixed[row] + i);
      store(w.mixed[row] + i, p.gamma1 * alpha * of_alpha);
      store(w.scaled[row] + i, word.b * alpha);
    }
  }
  const int64_t stride = w.mixed.stride;
  softmax_down_backward({w.shares[first], stride}, length, p.regions, {w.mixed[first], stride});
  for (int64_t row = first; row < first + length; ++row) {
    for (int64_t i = 0; i < p.regions; i += kLanes) {
      store(w.mixed[row] + i, load(w.mixed[row] + i) + w.words[row].a * load(w.alpha[row] + i));
    }
  }
}

// Forward stores a chunk's S and H, from packed row `base` on, and backward fetches them.
void exchange_kept(const Problem& p, const Packed& packed, int64_t image, int64_t base,
                   int64_t count, const Workspace& w) {
  const int64_t rows = p.captions * p.max_words;
  float* kept = p.kept + (image * rows + base) * 2 * p.regions;
  for (int64_t row = 0; row < count; ++row) {
    for (float* own : {w.scores[row], w.mixed[row]}) {
      p.words_gradient ? std::copy_n(kept, p.regions, own) : std::copy_n(own, p.regions, kept);
      kept += p.regions;
    }
  }
  if (!p.words_gradient && base + count == packed.starts[p.captions]) {
    std::fill_n(kept, (rows - base - count) * 2 * p.regions, 0.f);
  }
}

void match_chunk(const Problem& p, const Packed& packed, int64_t image, Range captions,
                 const Workspace& w, float* of_rows) {
  const bool backward = p.words_gradient;
  const int64_t base = packed.starts[captions.begin], count = packed.starts[captions.end] - base;
  const int64_t stride = w.scores.stride;
  const Rows<const float> words{packed.rows + base * w.regions.stride, w.regions.stride};
  const bool kept = image < p.kept_images, fetched = kept && backward;
  fetched ? exchange_kept(p, packed, image, base, count, w)
          : product<false>(words.as_left(), w.transposed, w.scores, count, p.regions, p.dimensions);
  for (int64_t m = captions.begin; m < captions.end; ++m) {
    const int64_t first = packed.starts[m] - base, length = p.lengths[m];
    softmax_down({w.scores[first], stride}, length, round_up(p.regions, kStrip),
                 {w.shares[first], stride});
    for (int64_t row = first; row < first + length; ++row) {
      w.words[row].mass = focus(p, w.shares[row], w.alpha[row]);
    }
  }
  for (int64_t i = 0; i < p.regions && !fetched; i += kStrip) {
    const int64_t end = smaller(i + kStrip, p.regions);
    product<false>(w.alpha.as_left(), {w.gram.data + i, stride}, {w.mixed.data + i, stride}, count,
                   end - i, backward || kept ? p.regions : end);
  }
  if (kept && !backward) exchange_kept(p, packed, image, base, count, w);
  for (int64_t m = captions.begin; m < captions.end; ++m) {
    const int64_t first = packed.starts[m] - base, length = p.lengths[m];
    for (int64_t row = first; row < first + length; ++row) {
      w.words[row] = {dot(w.alpha[row], w.scores[row], p.regions),
                      dot(w.alpha[row], w.mixed[row], p.regions), packed.squares[base + row],
                      w.words[row].mass};
    }
    float& entry = p.scores[image * p.captions + m];
    const float score = score_caption(w.words + first, length, p.gamma2, backward ? entry : 0);
    backward ? caption_backward(p, w, first, length) : void(entry = score);
  }
  if (!backward) return;

  const Rows<float> of_words{of_rows + base * words.stride, words.stride};
  product<true>(w.mixed.as_left(), w.regions, of_words, count, p.dimensions, p.regions);
  for (int64_t row = 0; row < count; ++row) {
    for (int64_t k = 0; k < p.dimensions; k += kLanes) {
      store(of_words[row] + k, load(of_words[row] + k) + w.words[row].e * load(words[row] + k));
    }
  }
  product<true>(w.mixed.transposed(), words, w.of_regions, p.regions, p.dimensions, count);
  upper_product<true>(w.scaled.transposed(), w.alpha, w.spread, p.regions, count);
}

}  // namespace damsm_kernel

void match_image(const damsm::Problem& p, const damsm::Packed& packed, int64_t item, float* scratch,
                 float* of_rows, float* of_regions) {
  using namespace damsm_kernel;
  const Workspace w(p, packed, scratch);
  const int64_t image = item / packed.slices;
  const Range all = share_of(p.captions, item % packed.slices, packed.slices);
  prepare_image(p, image, w);
  for (int64_t begin = all.begin, end = begin; begin < all.end; begin = end) {
    while (end < all.end && packed.starts[end + 1] - packed.starts[begin] <= packed.chunk) ++end;
    match_chunk(p, packed, image, {begin, end}, w, of_rows);
  }
  if (!p.words_gradient) return;
  mirror(w.spread, p.regions);  // Σ b αᵀ α
  product<true>(w.spread.as_left(), w.regions, w.of_regions, p.regions, p.dimensions, p.regions);
  for (int64_t r = 0; r < p.regions; ++r) {
    std::copy_n(w.of_regions[r], p.dimensions, of_regions + r * p.dimensions);
  }
}
