// Overlapping memory traffic with arithmetic. Included by isa_kernels.h.

DGM_INLINE void prefetch(const void* line) { __builtin_prefetch(line, 0, 2); }

// Asks for evenly spaced runs of bytes a few cache lines at a time, so that memory works while the
// core computes. It suits the hook of `multiply`.
struct Prefetcher {
  const char *next = nullptr, *run_end = nullptr;
  int64_t runs = 0, run_bytes = 0, run_stride = 0, lines_per_call = 0;

  Prefetcher() = default;
  DGM_INLINE Prefetcher(const void* first, int64_t runs, int64_t run_bytes, int64_t run_stride)
      : next(static_cast<const char*>(first)),
        run_end(next + run_bytes),
        runs(runs),
        run_bytes(run_bytes),
        run_stride(run_stride) {}

  DGM_INLINE void operator()() {
    for (int64_t line = 0; line < lines_per_call && runs > 0; ++line) {
      prefetch(next);
      if ((next += 64) < run_end) continue;
      run_end += run_stride;
      next = run_end - run_bytes;
      --runs;
    }
  }

  DGM_INLINE void spread_over(int64_t calls) {
    lines_per_call = ceil_div(runs * ceil_div(run_bytes, 64), calls);
  }
};
