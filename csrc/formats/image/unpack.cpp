#include "formats/image/unpack.h"

#include <dlfcn.h>

#include <climits>

#include "base/memory.h"
#include "base/text.h"

namespace gpushim::sys {
namespace {

using Failure = std::optional<image::UnpackFailure>;

constexpr uint64_t max_per_file = 1 << 30;
constexpr uint64_t max_shared_payload = 4 << 20;

Failure zstd(OnDemand& library, Bytes packed, std::string& out) {
  auto* const decompress = library.function<size_t(void*, size_t, const void*, size_t)>("ZSTD_decompress");
  if (decompress == nullptr) return {{"libzstd.so.1 is not installed", true}};
  const size_t size = decompress(out.data(), out.size(), packed.data(), packed.size());
  if (size > out.size()) return {{"a zstd payload is damaged"}};  // errors are the largest numbers
  out.resize(size);
  return {};
}

Failure lz4(OnDemand& library, Bytes packed, std::string& out) {
  auto* const decompress = library.function<int(const char*, char*, int, int)>("LZ4_decompress_safe");
  if (decompress == nullptr) return {{"liblz4.so.1 is not installed", true}};
  const int size = packed.size() > INT_MAX ? -1 : decompress(packed.data(), out.data(), packed.size(), out.size());
  if (size < 0) return {{"an LZ4 payload is damaged"}};
  out.resize(size);
  return {};
}

}  // namespace

OnDemand::~OnDemand() {
  if (handle_ != nullptr) dlclose(handle_);
}

void* OnDemand::find(const char* name) {
  if (handle_ == nullptr) handle_ = dlopen(library_, RTLD_LAZY | RTLD_LOCAL);
  void* function = handle_ != nullptr ? dlsym(handle_, name) : nullptr;
  if (function == nullptr) dlerror();  // or the host's next dlerror() would get it
  return function;
}

Failure Unpacker::fill_buffer(const image::Entry& entry) {
  const uint64_t size = entry.unpacked_size;
  if (entry.packing == image::Packing::obfuscated) return {{"a payload is obfuscated"}};
  if (size > max_payload_)
    return {{cat("a payload unpacks to more than ", max_payload_ >> 20, " MiB, which is the limit")}};
  if (unpacked_ + size > max_per_file)
    return {{cat("the limit of ", max_per_file >> 30, " GiB unpacked a file is spent")}};
  unpacked_ += size;
  if (size > max_shared_payload && large_buffers_ != nullptr && !turn_) turn_ = std::unique_lock(*large_buffers_);
  // Growing in place would hold the old buffer and twice its size at once.
  if (size > buffer_.capacity()) {
    std::string().swap(buffer_);
    buffer_.reserve(size);
    // Faulting in small pages takes over half as long as unpacking. Only `scan` shares buffers and asks for huge pages.
    if (turn_) prefer_huge_pages({buffer_.data(), size});
  }
  buffer_.resize(size);
  return entry.packing == image::Packing::zstd ? zstd(zstd_, entry.payload, buffer_)
                                               : lz4(lz4_, entry.payload, buffer_);
}

std::optional<Bytes> Unpacker::unpack(const image::Entry& entry) {
  const Failure error = fill_buffer(entry);
  if (!error) return buffer_;
  if (!failure_) failure_ = error;
  return std::nullopt;
}

}  // namespace gpushim::sys
