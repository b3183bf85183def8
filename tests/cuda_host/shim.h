// Just enough of CUDA to run kernel bodies on the host, under the sanitizers.
//
// Each CUDA thread is a real thread. Blocks run one after another, so shared memory is a static
// variable, which AddressSanitizer bounds and ThreadSanitizer watches for missing barriers.
// Grids and blocks are one-dimensional, and a shuffle needs its whole warp.
#pragma once

#include <atomic>
#include <barrier>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <deque>
#include <thread>
#include <vector>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static
#define __expf expf
#define __fdividef(a, b) (float(a) / (b))
#define DGM_LAUNCH(kernel, blocks, threads, stream, ...) \
  shim::launch(blocks, threads, [&] { kernel(__VA_ARGS__); })

using cudaStream_t = void*;
struct Index {
  unsigned x;
};
inline thread_local Index threadIdx, blockIdx;
inline Index blockDim, gridDim;
constexpr unsigned warpSize = 32;

namespace shim {

struct Warp {
  explicit Warp(unsigned lanes) : barrier(lanes) {}
  std::barrier<> barrier;
  uint64_t values[warpSize] = {};
};

inline std::barrier<>* block_barrier;
inline thread_local Warp* warp;

template <typename Body>
void launch(unsigned blocks, unsigned threads, const Body& body) {
  gridDim = {blocks};
  blockDim = {threads};
  std::barrier<> within_block(threads), between_blocks(threads);
  block_barrier = &within_block;
  std::deque<Warp> warps;
  for (unsigned first = 0; first < threads; first += warpSize) {
    warps.emplace_back(std::min(warpSize, threads - first));
  }
  std::vector<std::jthread> running;
  for (unsigned thread = 0; thread < threads; ++thread) {
    running.emplace_back([&, thread] {
      threadIdx = {thread};
      warp = &warps[thread / warpSize];
      for (blockIdx = {0}; blockIdx.x < blocks; ++blockIdx.x) {
        body();
        between_blocks.arrive_and_wait();
      }
    });
  }
}

template <typename T>
T read_lane(T value, unsigned lane) {
  std::memcpy(&warp->values[threadIdx.x % warpSize], &value, sizeof value);
  warp->barrier.arrive_and_wait();
  if (lane < warpSize) std::memcpy(&value, &warp->values[lane], sizeof value);
  warp->barrier.arrive_and_wait();
  return value;
}

}  // namespace shim

inline void __syncthreads() { shim::block_barrier->arrive_and_wait(); }
inline int atomicOr(int* flags, int value) {
  return std::atomic_ref(*flags).fetch_or(value, std::memory_order_relaxed);
}
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline void __syncwarp() { shim::warp->barrier.arrive_and_wait(); }

inline unsigned __ballot_sync(unsigned, bool vote) {
  shim::warp->values[threadIdx.x % warpSize] = vote;
  __syncwarp();
  unsigned votes = 0;
  for (unsigned lane = 0; lane < warpSize; ++lane) votes |= shim::warp->values[lane] << lane;
  __syncwarp();
  return votes;
}

template <typename T>
T __shfl_sync(unsigned, T value, unsigned lane) {
  return shim::read_lane(value, lane % warpSize);
}

template <typename T>
T __shfl_xor_sync(unsigned, T value, unsigned mask) {
  return shim::read_lane(value, (threadIdx.x % warpSize) ^ mask);
}

template <typename T>
T __shfl_down_sync(unsigned, T value, unsigned delta) {
  return shim::read_lane(value, threadIdx.x % warpSize + delta);
}
