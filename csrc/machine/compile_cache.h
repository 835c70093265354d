// Where the driver keeps what it compiles from PTX, according to this process's environment.
#pragma once

#include <cstdint>
#include <string>

namespace gpushim::sys {

struct CompileCache {
  static constexpr uint64_t largest = uint64_t{4} << 30;

  std::string path;  // empty when there is nowhere for it
  bool is_disabled;
  bool is_writable;  // or can be created
  uint64_t max_bytes;
};

CompileCache read_compile_cache();

}  // namespace gpushim::sys
