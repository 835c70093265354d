// A build may overwrite a file while a scan has it mapped. Touching a page beyond its new end raises SIGBUS, and so
// does a read that fails on a network file system.
#pragma once

#include <functional>
#include <string>
#include <tuple>

#include "base/bytes.h"

namespace gpushim::scan {

inline constexpr const char* changed_meanwhile = "it changed, or its file system failed, during the scan";

// Differs once the file has been written to.
using Stamp = std::tuple<uint64_t, int64_t, int64_t, int64_t>;
Stamp stamp_of(const std::string& path);

// Handles SIGBUS while any of these lives. One that read_mapped() did not cause goes to the earlier handler.
class BusErrorHandler {
 public:
  BusErrorHandler();
  BusErrorHandler(const BusErrorHandler&) = delete;
  BusErrorHandler& operator=(const BusErrorHandler&) = delete;
  ~BusErrorHandler();
};

// Calls `read`, which may touch all of a mapped file. If a page is gone, the whole mapping turns to zeros so that
// `read` can finish, and the result is false.
bool read_mapped(Bytes mapping, const std::function<void()>& read);

}  // namespace gpushim::scan
