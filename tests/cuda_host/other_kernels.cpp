// Runs the CUDA kernels of the operator named by the argument, on the files that the test wrote.
#include "shim.h"

#include "buffer.h"
#include "damsm_scores/cuda_tiled.cuh"
#include "gated_norm/cuda_kernel.cuh"
#include "gradient_penalty/cuda_kernel.cuh"
#include "kernel_sums/cuda_direct.cuh"
#include "kernel_sums/cuda_tiled.cuh"
#include "queue.h"

void kernel_sums(const int64_t* s) {
  using namespace dgm::pairs;
  Buffer a("a"), b("b"), values("values"), bandwidths("bandwidths"), result("result"),
      totals("totals");
  Problem p{static_cast<Kind>(s[0]),
            bandwidths.as<float>(),
            s[1],
            a.as<float>(),
            b.as<float>(),
            s[2],
            s[3],
            s[4],
            bool(s[5]),
            int(s[6]),
            values.as<float>(),
            s[7],
            s[8]};
  if (p.is_mmd()) {
    p.b = p.a;
    set_mmd_weights(p);
  }
  p.gradient_of[0] = s[10];
  p.gradient_of[1] = s[11];
  p.result = result.as<float>();  // an empty file leaves it out
  p.totals = totals.as<double>();
  p.slices = s[9];
  direct::takes(p) ? direct::launch(p, nullptr) : tiled::launch(p, HostQueue(), s[12]);
}

void damsm_scores(const int64_t* s) {
  using namespace dgm::damsm;
  Buffer regions("regions"), words("words"), lengths("lengths"), scores("scores");
  Buffer gradient("gradient"), of_regions("of_regions"), of_words("of_words"), bytes("bytes");
  Problem p{s[0],
            s[1],
            s[2],
            s[3],
            s[4],
            float(s[6]),
            float(s[7]),
            regions.as<float>(),
            words.as<float>(),
            lengths.as<int64_t>(),
            scores.as<float>()};
  gpu::launch(p, HostQueue(), s[5]);
  p.scores = gradient.as<float>();
  p.regions_gradient = of_regions.as<float>();
  p.words_gradient = of_words.as<float>();
  HostQueue queue;
  gpu::launch(p, queue, s[5]);
  *bytes.as<int64_t>() = queue.bytes;
}

void gradient_penalty(const int64_t* s) {
  using namespace dgm::penalty;
  Buffer real("real"), fake("fake"), mix("mix"), mixed("mixed");
  Buffer penalties("penalties"), slopes("slopes"), gradient("gradient");
  gpu::launch(
      Mix{s[0], s[1], real.as<float>(), fake.as<float>(), mix.as<float>(), mixed.as<float>()},
      nullptr);
  gpu::launch(
      Norms{s[0], s[1], real.as<float>(), 1, bool(s[2]), penalties.as<float>(), slopes.as<float>()},
      nullptr);
  gpu::launch(Mix{s[0], s[1], real.as<float>(), nullptr, slopes.as<float>(), gradient.as<float>()},
              nullptr);
}

void gated_norm(const int64_t* s) {
  using namespace dgm::gated_norm;
  Buffer input("input"), skip("skip"), gradient("gradient"), output("output"), of_input("of_input");
  Buffer vectors("vectors");
  gpu::Problem p{static_cast<dgm::Dtype>(s[0]),
                 s[1],
                 s[2],
                 bool(s[3]),
                 s[4] / 10.f,
                 1e-5f,
                 input.as(),
                 skip.as(),
                 nullptr,
                 output.as()};
  std::vector<float> partial(2 * p.channels() * p.slices());
  const auto vector = [&](int row) { return vectors.as<float>() + row * p.channels(); };
  p.weight = s[5] ? vector(0) : nullptr, p.bias = vector(1), p.partial = partial.data();
  p.mean = vector(2), p.variance = vector(3);
  gpu::launch(p, nullptr);
  if (!p.weight) return;
  p.gradient = gradient.as(), p.result = of_input.as();
  p.weight_gradient = vector(4), p.bias_gradient = vector(5);
  gpu::launch(p, nullptr);
}

int main(int, char** arguments) {
  const std::string name = arguments[1];
  Buffer settings("settings");
  const auto run = name == "kernel_sums"    ? kernel_sums
                   : name == "damsm_scores" ? damsm_scores
                   : name == "gated_norm"   ? gated_norm
                                            : gradient_penalty;
  run(settings.as<int64_t>());
}
