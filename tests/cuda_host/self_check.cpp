// Kernels with known behaviour, to check the shim itself.
#include "shim.h"

#include <cstdio>
#include <string_view>

__global__ void sum_of_indices(int* totals) {
  __shared__ int by_warp[2];
  int down = threadIdx.x + blockIdx.x, across = down;
  for (int delta = 16; delta > 0; delta /= 2) {
    down += __shfl_down_sync(~0u, down, delta);
    across += __shfl_xor_sync(~0u, across, delta);
  }
  const int first = __shfl_sync(~0u, down, 0);
  if (threadIdx.x % warpSize == 7) by_warp[threadIdx.x / warpSize] = first == across ? across : -1;
  __syncthreads();
  if (threadIdx.x == 0) totals[blockIdx.x] = by_warp[0] + by_warp[1];
}

// Overruns shared memory by `overrun` elements, and may leave out its barrier.
__global__ void reverse(int* values, int overrun, bool barrier) {
  __shared__ int staged[64];
  staged[threadIdx.x + overrun] = threadIdx.x;
  if (barrier) __syncthreads();
  values[threadIdx.x] = staged[63 - threadIdx.x];
}

int main(int, char** arguments) {
  const std::string_view mode = arguments[1];
  std::vector<int> values(64);
  if (mode == "shuffle")
    DGM_LAUNCH(sum_of_indices, 2, 64, nullptr, values.data());
  else
    DGM_LAUNCH(reverse, 1, 64, nullptr, values.data(), mode == "overrun", mode != "race");
  std::printf("%d %d\n", values[0], values[1]);
}
