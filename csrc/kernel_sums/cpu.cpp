// Schemas of the kernel sums, and their blocking and threading on the CPU.
#include <algorithm>
#include <vector>

#include "kernel_sums/operator.h"

namespace dgm::pairs {
namespace {

// Blocks of points, with the zeroed memory that they point into.
struct Blocks {
  std::vector<Block> all;
  Tensor memory;

  // No block crosses `split`.
  Blocks(const Problem& p, const Tensor& like, const float* points, int64_t count, int64_t split,
         const std::vector<float>& centre) {
    // Few points must still make enough blocks, of about one size, to keep the threads even.
    const int64_t height =
        std::clamp<int64_t>(round_up(count / (4 * thread_count()), 16), 32, kBlock);
    const int64_t column_stride = uses_differences(p) ? kTileStride : padded_stride(height);
    for (const Range part : {Range{0, split}, Range{split, count}}) {
      for (int64_t first = part.begin; first < part.end; first += all.back().count) {
        const int64_t left = part.end - first;
        const int64_t size = smaller(left, round_up(ceil_div(left, ceil_div(left, height)), 8));
        all.push_back({first, size, points + first * p.dimensions, column_stride});
      }
    }
    const int64_t rows = height * padded_stride(p.dimensions),
                  sums = height * padded_stride(p.width);
    const int64_t columns = round_up(p.dimensions, 16) * column_stride;
    const int64_t size = rows + columns + sums + 2 * kBlock;
    memory = new_scratch(like, size * all.size());
    float* const base = cpu_floats(memory);
    const auto pack = DGM_CPU_KERNEL(pack_points);
    for_each_in_parallel(all.size(), [&](int64_t index) {
      Block& block = all[index];
      block.rows = base + index * size;
      block.columns = block.rows + rows;
      block.sums = block.columns + columns;
      block.norms = block.sums + sums;
      block.weight_sums = block.norms + kBlock;
      std::fill_n(block.sums, sums + 2 * kBlock, 0.f);
      if (uses_differences(p)) std::fill_n(block.columns, columns, 0.f);
      pack(p, centre.data(), block);
    });
  }

  void write(const Problem& p, float scale) const {
    const int64_t stride = padded_stride(p.width);
    for_each_in_parallel(all.size(), [&](int64_t index) {
      const Block& block = all[index];
      if (p.is_mmd() && !p.gradient_of[block.first >= p.split]) return;
      for (int64_t i = 0; i < block.count; ++i) {
        const float* sums = block.sums + i * stride;
        const float* point = p.is_mmd() ? block.rows + i * stride : sums;
        const float weight = block.weight_sums[i];
        float* target = p.result + (block.first + i) * p.width;
        for (int64_t k = 0; k < p.width; ++k) target[k] = scale * (sums[k] + weight * point[k]);
      }
    });
  }
};

// The mean of a subsample. Distances do not depend on the centre, but their accuracy does.
std::vector<float> centre_of(const Problem& p) {
  std::vector<float> centre(p.dimensions);
  if (!p.on_distances() || uses_differences(p)) return centre;
  const int64_t taken = smaller(p.b_count, 32);
  for (int64_t i = 0; i < taken; ++i) {
    const float* point = p.b + i * p.b_count / taken * p.dimensions;
    for (int64_t k = 0; k < p.dimensions; ++k) centre[k] += point[k] * (1.f / taken);
  }
  return centre;
}

// A tile adds to both its blocks. So blocks are dealt into teams that meet in rounds, as in a
// tournament: no two threads ever share a block, and the order of the sums is fixed.
void run_mmd(const Problem& p, const Tensor& like) {
  const Blocks blocks(p, like, p.a, p.a_count, p.split, centre_of(p));
  const int64_t count = blocks.all.size();
  const int64_t matches = smaller(thread_count(), ceil_div(count, 2)), teams = 2 * matches;
  const Tensor scratch = new_scratch(like, matches * kCpuScratch);
  float* const memory = cpu_floats(scratch);
  const auto add = DGM_CPU_KERNEL(add_tile);
  const auto meet = [&](int64_t match, int64_t home, int64_t away) {
    double total = 0;
    for (int64_t i = home; i < count; i += teams) {
      for (int64_t j = home == away ? i : away; j < count; j += teams) {
        total += add(p, blocks.all[i], blocks.all[j], memory + match * kCpuScratch);
      }
    }
    p.totals[match] += total;
  };
  for_each_in_parallel(matches, [&](int64_t match) {
    for (const int64_t team : {match, teams - 1 - match}) meet(match, team, team);
  });
  const int64_t circle = teams - 1;  // the last team stays put while the others rotate
  for (int64_t round = 0; round < circle; ++round) {
    for_each_in_parallel(matches, [&](int64_t match) {
      meet(match, (round + match) % circle,
           match == 0 ? circle : (round + circle - match) % circle);
    });
  }
  if (p.result) blocks.write(p, -p.weight[0][1]);
}

void run_sums(const Problem& p, const Tensor& like) {
  const std::vector<float> centre = centre_of(p);
  const Blocks a(p, like, p.a, p.a_count, 0, centre), b(p, like, p.b, p.b_count, 0, centre);
  for (const Block& block : b.all) {
    for (int64_t j = 0; j < block.count; ++j) {
      std::copy_n(p.values + (block.first + j) * p.width, p.width,
                  block.sums + j * padded_stride(p.width));
    }
  }
  const auto add = DGM_CPU_KERNEL(add_tile);
  parallel_with_scratch(like, a.all.size(), kCpuScratch, [&](Range items, float* scratch) {
    for (int64_t i = items.begin; i < items.end; ++i) {
      for (const Block& block : b.all) add(p, a.all[i], block, scratch);
    }
  });
  a.write(p, 1);
}

struct Cpu {
  static int64_t slices(const Problem&) { return 1; }
  static int64_t total_count(const Problem&) { return thread_count(); }
  static void run(const Problem& p, const Tensor& like) {
    p.is_mmd() ? run_mmd(p, like) : run_sums(p, like);
  }
};

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(dgm_core, m) {
  m.def(
      "mmd2(Tensor points, int split, Tensor bandwidths, int kind, bool unbiased, "
      "bool x_gradient, bool y_gradient) -> (Tensor, Tensor)");
  m.def(
      "kernel_sums(Tensor a, Tensor b, Tensor values, Tensor bandwidths, int kind, "
      "int derivative, bool leave_out_self) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(dgm_core, CPU, m) {
  m.impl("mmd2", TORCH_BOX(&mmd2<Cpu>));
  m.impl("kernel_sums", TORCH_BOX(&kernel_sums<Cpu>));
}

}  // namespace dgm::pairs
