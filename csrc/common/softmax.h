// Softmax down the rows of a block, for every column at once. Included by isa_kernels.h.

// `columns` is a whole number of vector pairs. The result may replace the scores.
inline void softmax_down(Rows<const float> scores, int64_t rows, int64_t columns, Rows<float> out) {
  for (int64_t i = 0; i < columns; i += 2 * kLanes) {
    Vec peak[2] = {load(scores[0] + i), load(scores[0] + i + kLanes)}, total[2] = {};
    for (int64_t row = 1; row < rows; ++row) {
      DGM_UNROLL for (int v = 0; v < 2; ++v) {
        peak[v] = maximum(load(scores[row] + i + v * kLanes), peak[v]);
      }
    }
    for (int64_t row = 0; row < rows; ++row) {
      DGM_UNROLL for (int v = 0; v < 2; ++v) {
        const Vec weight = exponential(load(scores[row] + i + v * kLanes) - peak[v]);
        store(out[row] + i + v * kLanes, weight);
        total[v] += weight;
      }
    }
    const Vec scale[2] = {1.f / total[0], 1.f / total[1]};
    for (int64_t row = 0; row < rows; ++row) {
      DGM_UNROLL for (int v = 0; v < 2; ++v) {
        store(out[row] + i + v * kLanes, load(out[row] + i + v * kLanes) * scale[v]);
      }
    }
  }
}

// Turns the weights' gradient into the scores'.
inline void softmax_down_backward(Rows<const float> weights, int64_t rows, int64_t columns,
                                  Rows<float> gradient) {
  for (int64_t i = 0; i < columns; i += kLanes) {
    Vec mean{};
    for (int64_t row = 0; row < rows; ++row)
      mean += load(weights[row] + i) * load(gradient[row] + i);
    for (int64_t row = 0; row < rows; ++row) {
      store(gradient[row] + i, load(weights[row] + i) * (load(gradient[row] + i) - mean));
    }
  }
}
