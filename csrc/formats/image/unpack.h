// Opens compressed payloads with the system's zstd and LZ4, which are loaded on first need.
#pragma once

#include <mutex>

#include "formats/image/image.h"

namespace gpushim::sys {

inline constexpr const char* zstd_library = "libzstd.so.1";
inline constexpr const char* lz4_library = "liblz4.so.1";

// A system library that is opened on first need, and closed by the destructor. If it stayed loaded, the host would get
// it in place of its own copy. Opening and closing take the loader's lock.
class OnDemand {
 public:
  explicit OnDemand(const char* library) : library_(library) {}
  OnDemand(const OnDemand&) = delete;
  OnDemand& operator=(const OnDemand&) = delete;
  ~OnDemand();

  // Opens it now, if it is installed.
  void open() { find(""); }
  // Null when the library is not installed.
  template <class Signature>
  Signature* function(const char* name) {
    return reinterpret_cast<Signature*>(find(name));
  }

 private:
  void* find(const char* name);

  const char* library_;
  void* handle_ = nullptr;
};

// One for each file, since it keeps count of that file's work.
class Unpacker {
 public:
  // Unpackers that share `large_buffers` take turns to hold a large buffer, so that memory does not grow with threads.
  explicit Unpacker(std::recursive_mutex* large_buffers = nullptr, uint64_t max_payload = 48 << 20)
      : large_buffers_(large_buffers), max_payload_(max_payload) {}

  // The result must not outlive this object.
  image::Unpack as_function() {
    return [this](const image::Entry& entry) { return unpack(entry); };
  }
  // The result is valid until the next call.
  std::optional<Bytes> unpack(const image::Entry& entry);
  // Why a payload was first left unopened.
  [[nodiscard]] const std::optional<image::UnpackFailure>& failure() const { return failure_; }

 private:
  std::optional<image::UnpackFailure> fill_buffer(const image::Entry& entry);

  std::recursive_mutex* large_buffers_;
  uint64_t max_payload_;
  std::unique_lock<std::recursive_mutex> turn_;  // held with a large buffer
  OnDemand zstd_{zstd_library};
  OnDemand lz4_{lz4_library};
  std::string buffer_;
  uint64_t unpacked_ = 0;
  std::optional<image::UnpackFailure> failure_;
};

}  // namespace gpushim::sys
