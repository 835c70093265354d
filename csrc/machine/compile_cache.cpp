#include "machine/compile_cache.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>

#include "base/environment.h"
#include "base/files.h"
#include "base/text.h"

namespace gpushim::sys {
namespace {

uint64_t number_in_variable(const char* variable, uint64_t number) {
  const std::string_view text = trim(environment(variable));
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

bool can_hold_files(std::string path) {
  while (!exists(path) && contains(path, "/") && path != "/") path.resize(std::max<size_t>(path.rfind('/'), 1));
  if (!exists(path)) path = ".";
  return is_directory(path) && access(path.c_str(), W_OK | X_OK) == 0;
}

}  // namespace

CompileCache read_compile_cache() {
  constexpr uint64_t default_size = 1 << 30;
  std::string path(environment("CUDA_CACHE_PATH"));
  if (path.empty() && !environment("HOME").empty()) path = cat(environment("HOME"), "/.nv/ComputeCache");
  return {path, number_in_variable("CUDA_CACHE_DISABLE", 0) != 0, !path.empty() && can_hold_files(path),
          std::min(number_in_variable("CUDA_CACHE_MAXSIZE", default_size), CompileCache::largest)};
}

}  // namespace gpushim::sys
