// What the driver's hooks tell the guards. Events come on the host's thread, with no lock of gpushim's held.
#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "driver/abi.h"

namespace gpushim::driver {

// The steps of starting CUDA, which alone are safe to try again.
enum class Stage { init, device, context, stream, other };

struct Call {
  std::string_view name;
  uintptr_t caller;
  Stage stage = Stage::other;
  std::optional<int> device = {};  // where the call names one
};

// Exactly one of `data` and `path` is set, unless the host passed null.
struct ImageLoad {
  const void* data;
  const char* path;
  // Set when the driver returned a library. It checks a library's image only on first use, and accepts even junk here.
  const void* library;
  Result result;
};

class Listener {
 public:
  virtual void started(const Call& /*call*/) const {}
  // A step of starting failed. `again` repeats it, and the host gets whatever `result` is left as.
  virtual void may_retry(const Call& /*call*/, Result& /*result*/, const std::function<Result()>& /*again*/) const {}
  // The host is about to get this failure of a step of starting, or of a query.
  virtual void failed(const Call& /*call*/, Result /*result*/) const {}
  // The host asked the resolver for `name`, as of a CUDA release in the driver API's form.
  virtual void resolved(const Call& /*call*/, std::string_view /*name*/, int /*version*/) const {}
  virtual void version_given(const Call& /*call*/, int /*version*/) const {}
  // A line of the driver's error log. The driver may hold its own locks: do not call it.
  virtual void logged(std::string_view /*message*/) const {}

  virtual void image_loaded(const Call& /*call*/, const ImageLoad& /*load*/) const {}
  // `kernel` is null when the call names none.
  virtual void library_refused(const Call& /*call*/, const void* /*library*/, const char* /*kernel*/,
                               Result /*result*/) const {}
  virtual void library_unloading(const void* /*library*/) const {}

 protected:
  ~Listener() = default;
};

}  // namespace gpushim::driver
