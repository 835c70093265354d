#include "tools/scan/unpack.h"

#include <climits>

#include "base/text.h"

namespace gpushim::scan {
namespace {

constexpr uint64_t max_payload = 48 << 20;
constexpr uint64_t max_per_file = 1 << 30;
// Only one thread at a time has a larger buffer, so that memory does not grow with the cores.
constexpr uint64_t max_shared_payload = 4 << 20;
std::recursive_mutex large_buffers;

Error zstd(Bytes packed, std::string& out) {
  static auto* const decompress =
      function_in<size_t(void*, size_t, const void*, size_t)>("libzstd.so.1", "ZSTD_decompress");
  if (decompress == nullptr) return "libzstd.so.1 is not installed";
  const size_t size = decompress(out.data(), out.size(), packed.data(), packed.size());
  if (size > out.size()) return "a zstd payload is damaged";  // errors are the largest numbers
  out.resize(size);
  return {};
}

Error lz4(Bytes packed, std::string& out) {
  static auto* const decompress = function_in<int(const char*, char*, int, int)>("liblz4.so.1", "LZ4_decompress_safe");
  if (decompress == nullptr) return "liblz4.so.1 is not installed";
  const int size = packed.size() > INT_MAX ? -1 : decompress(packed.data(), out.data(), packed.size(), out.size());
  if (size < 0) return "an LZ4 payload is damaged";
  out.resize(size);
  return {};
}

}  // namespace

Error Unpacker::fill_buffer(const image::Entry& entry) {
  const uint64_t size = entry.unpacked_size;
  if (entry.packing == image::Packing::obfuscated) return "a payload is obfuscated";
  if (size > max_payload) return cat("a payload unpacks to more than ", max_payload >> 20, " MiB, which is the limit");
  if (unpacked_ + size > max_per_file) return cat("the limit of ", max_per_file >> 30, " GiB unpacked a file is spent");
  unpacked_ += size;
  if (size > max_shared_payload && !turn_) turn_ = std::unique_lock(large_buffers);
  // Growing in place would hold the old buffer and twice its size at once.
  if (size > buffer_.capacity()) std::string().swap(buffer_);
  buffer_.resize(size);
  return entry.packing == image::Packing::zstd ? zstd(entry.payload, buffer_) : lz4(entry.payload, buffer_);
}

std::optional<Bytes> Unpacker::unpack(const image::Entry& entry) {
  const Error error = fill_buffer(entry);
  if (!error) return buffer_;
  if (!failure_) failure_ = error;
  return std::nullopt;
}

}  // namespace gpushim::scan
