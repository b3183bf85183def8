// The gradient penalty's CPU kernels. Included by isa_kernels.h.

void mix_samples(const penalty::Mix& mix, Range rows) {
  const penalty::Mix p = mix;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const float amount = p.amounts[row];
    const int64_t end = (row + 1) * p.width;
    for (int64_t i = row * p.width; i < end; i += kLanes) {
      Vec value = amount * load(p.first + i, end - i);
      if (p.second) value += (1 - amount) * load(p.second + i, end - i);
      store(p.result + i, value, end - i);
    }
  }
}

void penalise_norms(const penalty::Norms& p, Range rows) {
  constexpr int64_t kRun = 64 * kLanes;  // summed in float32, then added in float64
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const float* gradient = p.gradients + row * p.width;
    double square = 0;
    for (int64_t start = 0; start < p.width; start += kRun) {
      Vec sum{};
      for (int64_t i = start; i < smaller(start + kRun, p.width); i += kLanes) {
        const Vec value = load(gradient + i, p.width - i);
        sum += value * value;
      }
      square += sum_lanes(sum);
    }
    p.finish(row, square);
  }
}
