// A file in the working folder as device memory: read into a heap block of exactly its size, so
// that AddressSanitizer sees any overrun, and written back at the end.
#pragma once

#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

class Buffer {
 public:
  explicit Buffer(std::string name) : name_(name), bytes_(std::filesystem::file_size(name)) {
    std::ifstream(name_, std::ios::binary).read(bytes_.data(), bytes_.size());
  }
  ~Buffer() { std::ofstream(name_, std::ios::binary).write(bytes_.data(), bytes_.size()); }

  template <typename T = void>
  T* as() {
    return reinterpret_cast<T*>(bytes_.data());
  }

 private:
  std::string name_;
  std::vector<char> bytes_;
};
