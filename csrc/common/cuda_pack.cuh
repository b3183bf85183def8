// Neighbouring elements that one instruction loads or stores.
#pragma once

namespace dgm {

template <typename T, int kCount>
struct alignas(sizeof(T) * kCount) Pack {
  T elements[kCount];
};

}  // namespace dgm
