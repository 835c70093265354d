#include "preload/images/compile_cache.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>

#include "base/environment.h"
#include "base/files.h"
#include "base/text.h"

namespace gpushim::guards {
namespace {

uint64_t number_in_variable(const char* variable, uint64_t number) {
  const std::string_view text = trim(environment(variable));
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

bool can_hold_files(std::string path) {
  while (!sys::exists(path) && contains(path, "/") && path != "/") path.resize(std::max<size_t>(path.rfind('/'), 1));
  if (!sys::exists(path)) path = ".";
  return sys::is_directory(path) && access(path.c_str(), W_OK | X_OK) == 0;
}

struct CompileCache {
  static constexpr uint64_t largest = uint64_t{4} << 30;

  std::string path;  // empty when there is nowhere for it
  bool is_disabled;
  bool is_writable;  // or can be created
  uint64_t max_bytes;
};

CompileCache read_compile_cache() {
  constexpr uint64_t default_size = 1 << 30;
  std::string path(environment("CUDA_CACHE_PATH"));
  if (path.empty() && !environment("HOME").empty()) path = cat(environment("HOME"), "/.nv/ComputeCache");
  return {path, number_in_variable("CUDA_CACHE_DISABLE", 0) != 0, !path.empty() && can_hold_files(path),
          std::min(number_in_variable("CUDA_CACHE_MAXSIZE", default_size), CompileCache::largest)};
}

}  // namespace

std::optional<Finding> check_compile_cache(uint64_t ptx_bytes) {
  // The cache keeps the PTX itself, as the key, beside a cubin that is seldom larger.
  const uint64_t needed = 2 * ptx_bytes;
  const CompileCache cache = read_compile_cache();
  Finding finding{"jit-only", Severity::warning, "healed PTX will be compiled again in each process", {}, {}, "cache"};
  std::string why;
  if (cache.is_disabled) {
    why = "CUDA_CACHE_DISABLE turns the driver's cache off";
    finding.help = "unset CUDA_CACHE_DISABLE";
  } else if (!cache.is_writable) {
    why = cache.path.empty() ? "the driver has no cache, as HOME is not set"
                             : cat("the driver's cache, ", cache.path, ", cannot be written");
    finding.help = "set CUDA_CACHE_PATH to a directory that lasts between jobs";
  } else if (needed > cache.max_bytes) {
    finding.summary = "healed PTX may be compiled again in each process";
    why = cat("the driver's cache is limited to ", cache.max_bytes, " bytes, and this needs about ", needed, " so far");
    finding.help = cat("set CUDA_CACHE_MAXSIZE=", CompileCache::largest, ", the most that the driver takes");
    if (cache.max_bytes == CompileCache::largest) finding.help = "update the driver, since its cache can be no larger";
  } else {
    return std::nullopt;
  }
  finding.details.push_back({"why", why});
  return finding;
}

}  // namespace gpushim::guards
