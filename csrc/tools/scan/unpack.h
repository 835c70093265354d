// Opens compressed payloads with the system's zstd and LZ4, which are loaded on first need.
#pragma once

#include <dlfcn.h>

#include <mutex>

#include "image/image.h"

namespace gpushim::scan {

// Null when the library is not installed.
template <class Signature>
Signature* function_in(const char* library, const char* name) {
  void* handle = dlopen(library, RTLD_LAZY | RTLD_LOCAL);
  return handle != nullptr ? reinterpret_cast<Signature*>(dlsym(handle, name)) : nullptr;
}

// One for each file, since it keeps count of that file's work.
class Unpacker {
 public:
  // The result is valid until the next call.
  std::optional<Bytes> unpack(const image::Entry& entry);
  // Why a payload was first left unopened.
  [[nodiscard]] const Error& failure() const { return failure_; }

 private:
  Error fill_buffer(const image::Entry& entry);

  std::unique_lock<std::recursive_mutex> turn_;  // held with a large buffer
  std::string buffer_;
  uint64_t unpacked_ = 0;
  Error failure_;
};

}  // namespace gpushim::scan
