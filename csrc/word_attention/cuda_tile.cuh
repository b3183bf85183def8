// Moving a tile of channels and pixels between an image and shared memory, 16 bytes to a thread
// where the layout allows it, and otherwise an element at a time.
#pragma once

#include "common/cuda_launch.cuh"
#include "common/cuda_pack.cuh"
#include "word_attention/problem.h"

namespace dgm::attention::gpu {

constexpr int kChunk = 32;  // channels at a time, one for each lane of a warp

// One image of [B, channels, pixels], from the given channel and pixel on.
struct Window {
  const Planes& planes;
  int64_t channels, pixels, image, channel, pixel;
};

// Each warp moves its own 32 pixels: a square of 32 lines, each contiguous in the image.
template <typename T, int kPixels>
struct Tile {
  static constexpr int kWide = 16 / sizeof(T);

  float values[kChunk][kPixels + 1];  // the odd stride avoids bank conflicts along both axes

  // What lies outside the image becomes zero.
  __device__ void load(const Window& window) {
    allows_packs(window) ? load_packs<kWide>(window) : load_packs<1>(window);
  }

  __device__ void store(const Window& window) {
    allows_packs(window) ? store_packs<kWide>(window) : store_packs<1>(window);
  }

 private:
  // Whether every line starts on 16 bytes, and holds whole packs.
  __device__ static bool allows_packs(const Window& window) {
    const Planes& planes = window.planes;
    const int64_t lines = planes.pixel_stride == 1 ? planes.channel_stride | window.pixels
                                                   : planes.pixel_stride | window.channels;
    return reinterpret_cast<uintptr_t>(planes.data) % 16 == 0 &&
           (planes.batch_stride | lines) % kWide == 0;
  }

  // Where this thread's packs lie. At each step, a warp covers kCount lines.
  template <int kCount>
  struct Walk {
    static constexpr int kSteps = 32 / kCount;
    Pack<T, kCount>* pack;
    float* value;
    int64_t pack_step;
    int value_step, element_step, lines_left;

    __device__ Walk(Tile& tile, const Window& window) {
      const Planes& planes = window.planes;
      const bool planar = planes.pixel_stride == 1;
      int thread = threadIdx.x;
      asm volatile("" : "+r"(thread));  // or every walk is worked out ahead, and registers spill
      const int lane = thread % 32, line = lane / kSteps, along = lane % kSteps * kCount;
      const int c = planar ? line : along, pixel = thread - lane + (planar ? along : line);
      const int channels_left = smaller(kChunk, window.channels - window.channel) - c;
      const int pixels_left = smaller(kPixels, window.pixels - window.pixel) - pixel;
      pack = reinterpret_cast<Pack<T, kCount>*>(
          planes.at<T>(window.image, window.channel + c, window.pixel + pixel));
      value = &tile.values[0][0] + c * (kPixels + 1) + pixel;
      pack_step = planar ? planes.channel_stride : planes.pixel_stride;
      value_step = kCount * (planar ? kPixels + 1 : 1);
      element_step = planar ? 1 : kPixels + 1;
      lines_left = channels_left <= 0 || pixels_left <= 0 ? 0
                   : planar                               ? channels_left
                                                          : pixels_left;
    }

    __device__ bool inside(int step) const { return step * kCount < lines_left; }
    __device__ Pack<T, kCount>& in_image(int step) const { return pack[step * pack_step]; }
    __device__ float& in_tile(int step, int element) const {
      return value[step * value_step + element * element_step];
    }
  };

  template <int kCount>
  __device__ void load_packs(const Window& window) {
    constexpr int kInFlight = 4;
    const Walk<kCount> walk(*this, window);
#pragma unroll 1
    for (int first = 0; first < walk.kSteps; first += kInFlight) {
      Pack<T, kCount> packs[kInFlight] = {};
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (walk.inside(first + i)) packs[i] = walk.in_image(first + i);
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
#pragma unroll
        for (int e = 0; e < kCount; ++e) walk.in_tile(first + i, e) = float(packs[i].elements[e]);
      }
    }
  }

  template <int kCount>
  __device__ void store_packs(const Window& window) {
    const Walk<kCount> walk(*this, window);
#pragma unroll 2
    for (int step = 0; step < walk.kSteps && walk.inside(step); ++step) {
      Pack<T, kCount> pack;
#pragma unroll
      for (int e = 0; e < kCount; ++e) pack.elements[e] = T(walk.in_tile(step, e));
      walk.in_image(step) = pack;
    }
  }
};

}  // namespace dgm::attention::gpu
