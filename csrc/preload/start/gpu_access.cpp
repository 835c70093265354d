// Notes why a process that has started CUDA cannot reach a GPU, or the fabric between GPUs. A program that survives the
// error hears nothing, and one that dies of it is shown the note with its exception.

#include "base/text.h"
#include "explain/start/findings.h"
#include "preload/driver/log.h"
#include "preload/driver/queries.h"
#include "preload/guard.h"
#include "preload/journal/journal.h"
#include "preload/start/failed_call.h"

namespace gpushim::guards {
namespace {

// From most other functions, 101 can also mean a real GPU that does not suit the request.
bool is_bad_ordinal(const driver::Returned& returned) {
  return returned.result == driver::invalid_device &&
         (returned.function == "cuDeviceGet" || returned.function == "cuDeviceGetAttribute");
}

bool is_fabric_error(const driver::Returned& returned) {
  constexpr driver::Result illegal_state = 401;
  constexpr driver::Result system_not_ready = 802;
  constexpr driver::Result fabric_not_ready = 919;
  if (returned.result == illegal_state) return returned.function.starts_with("cuMulticastBind");
  if (returned.result != system_not_ready && returned.result != fabric_not_ready) return false;
  // These are retried, and reported by their outcome.
  return !starts_with_any(returned.function,
                          {"cuInit", "cuDeviceGetName", "cuDevicePrimaryCtxRetain", "cuStreamCreate"}) &&
         !contains(returned.function, "CtxCreate");
}

void note_bad_ordinal(const driver::Call& call, std::optional<int> device_count) {
  if (journal::repeat("invalid-device", "", Severity::note)) return;
  rules::FailedCall failure = failed_call(call, driver::invalid_device);
  failure.device_count = device_count;
  journal::record(rules::invalid_device(failure));
}

class GpuAccess final : public Guard {
  void failed(const driver::Call& call, driver::Result result) const override {
    if (result == driver::invalid_device && call.device) note_bad_ordinal(call, driver::ask_device_count());
  }

  void logged(std::string_view message) const override {
    if (const auto bad = driver::parse_bad_ordinal(message)) {
      return note_bad_ordinal({"a call", 0, driver::Stage::other, bad->device}, bad->device_count);
    }
    const auto returned = driver::parse_log_line(message);
    if (!returned) return;
    const auto failure = [&] { return failed_call({returned->function, 0}, returned->result); };
    if (is_bad_ordinal(*returned) && !journal::repeat("invalid-device", "", Severity::note)) {
      journal::record(rules::invalid_device(failure()));
    } else if (is_fabric_error(*returned) && !journal::repeat("fabric-error", "", Severity::note)) {
      journal::record(rules::fabric_error(failure()));
    }
  }
};

}  // namespace

const Guard& gpu_access() {
  static constinit const GpuAccess instance;
  return instance;
}

}  // namespace gpushim::guards
