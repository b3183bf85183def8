// Kernel sums on a GPU, in many dimensions. For each tile of pairs, cuBLAS forms the dot products,
// one kernel turns them into weights, and cuBLAS applies those. Sums are taken in a fixed order.
#pragma once

#include <vector>

#include "common/cuda_product.cuh"
#include "kernel_sums/cuda_kernel.cuh"

namespace dgm::pairs::tiled {

constexpr int64_t kSide = 2048;  // a tile is at most 16 MiB

// Appends nearly equal runs of at most `side` points that cover `all`.
inline void cut(Range all, int64_t side, std::vector<Range>& runs) {
  const int64_t count = all.end - all.begin, parts = ceil_div(count, side);
  for (int64_t index = 0; index < parts; ++index) {
    const Range part = share_of(count, index, parts);
    runs.push_back({all.begin + part.begin, all.begin + part.end});
  }
}

struct Solver {
  const Problem& p;
  const Queue& queue;
  const int64_t side;
  const unsigned point_threads = threads_for(p.dimensions, kThreads);
  const int64_t stride = aligned_stride(smaller(side, p.b_count));
  float* const pairs = queue.scratch(smaller(side, p.a_count) * stride);
  const float* const centre = p.on_distances() ? find_centre() : nullptr;
  const Points a = copy(p.a, p.a_count);
  const Points b = p.b == p.a && p.b_count == p.a_count ? a : copy(p.b, p.b_count);

  float* find_centre() const {
    float* const found = queue.scratch(p.dimensions);
    const unsigned blocks = ceil_div(p.dimensions, point_threads);
    DGM_LAUNCH(centre_kernel, blocks, point_threads, queue.stream, p, found);
    return found;
  }

  Points copy(const float* given, int64_t count) const {
    const int64_t width = aligned_stride(p.dimensions + 1);
    Points points{width, queue.scratch(count * width), queue.scratch(count)};
    if (p.is_mmd() && p.result) {
      points.sums = queue.scratch(count * width);
      points.has_close = queue.scratch<int>(count);
    }
    DGM_LAUNCH(copy_kernel, unsigned(count), point_threads, queue.stream, given, p.dimensions,
               centre, points);
    return points;
  }

  static Matrices rows_of(const Points& points, Range run) {
    return {points.rows + run.begin * points.stride, points.stride};
  }

  void weigh(const Tile& tile) const {
    product<false>(queue, rows_of(a, tile.rows), rows_of(b, tile.columns).transposed(),
                   {pairs, stride}, {tile.height(), tile.width(), p.dimensions});
    const unsigned blocks = tile.height(), threads = threads_for(tile.width(), kThreads);
    DGM_WITH_KIND(p.kind,
                  DGM_LAUNCH(weigh_kernel<kKind>, blocks, threads, queue.stream, p, a, b, tile))
  }

  void sum_values() const {
    std::vector<Range> row_runs, column_runs;
    cut({0, p.a_count}, side, row_runs);
    cut({0, p.b_count}, side, column_runs);
    for (const Range rows : row_runs) {
      for (const Range columns : column_runs) {
        const Tile tile{rows, columns, pairs, stride};
        weigh(tile);
        product<true>(queue, {pairs, stride}, {p.values + columns.begin * p.width, p.width},
                      {p.result + rows.begin * p.width, p.width},
                      {tile.height(), p.width, tile.width()});
      }
    }
  }

  void add_row_gradients(const Tile& tile, Matrices weights) const {
    product<true>(queue, weights, rows_of(a, tile.columns),
                  {a.sums + tile.rows.begin * a.stride, a.stride},
                  {tile.height(), p.dimensions + p.on_distances(), tile.width()});
    if (!p.on_distances()) return;
    DGM_WITH_KIND(p.kind, DGM_LAUNCH(close_pairs_kernel<kKind>, unsigned(tile.height()), 32,
                                     queue.stream, p, a.has_close, tile))
  }

  // No run crosses the split, and a tile above the diagonal stands for its mirror image too.
  void sum_mmd() const {
    std::vector<Range> runs;
    cut({0, p.split}, side, runs);
    cut({p.split, p.a_count}, side, runs);
    const Matrices weights{pairs, stride};
    for (size_t i = 0; i < runs.size(); ++i) {
      for (size_t j = i; j < runs.size(); ++j) {
        const bool row_class = runs[i].begin >= p.split, column_class = runs[j].begin >= p.split;
        const bool to_rows = p.gradient_of[row_class];
        const bool to_columns = p.gradient_of[column_class] && i != j;
        const double weight = p.weight[row_class][column_class];
        Tile tile{runs[i], runs[j], pairs, stride};
        tile.keeps_weights = to_rows || to_columns;
        tile.scale = chain_factor(p.kind) * weight;
        tile.share = (i == j ? 1 : 2) * weight;
        weigh(tile);
        if (to_rows) add_row_gradients(tile, weights);
        if (to_columns) add_row_gradients(tile.transposed(), weights.transposed());
      }
    }
    if (!p.result) return;
    DGM_LAUNCH(gradient_kernel, unsigned(p.a_count), point_threads, queue.stream, p, a);
  }
};

// The problem has one slice, and a total for each row.
inline void launch(const Problem& p, const Queue& queue, int64_t side = kSide) {
  const Solver solver{p, queue, side};
  p.is_mmd() ? solver.sum_mmd() : solver.sum_values();
}

}  // namespace dgm::pairs::tiled
