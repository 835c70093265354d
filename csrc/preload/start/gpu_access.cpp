// Notes why a process that has started CUDA cannot reach a GPU, or the fabric between GPUs. A program that survives the
// error hears nothing, and one that dies of it is shown the note with its exception.

#include "base/text.h"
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

void note_failed_call(Code code, std::string_view meaning, const FailedCall& call) {
  if (journal::repeat(code, "", Severity::note)) return;
  journal::record(about_call(code, Severity::note, cat(meaning, ": ", call.text()), call),
                  facts_of_failure(with_surroundings(call)));
}

void note_bad_ordinal(const driver::Call& call, std::optional<int> device_count) {
  FailedCall failure = failed_call(call, driver::invalid_device);
  failure.device_count = device_count;
  note_failed_call("invalid-device", "the program asked for a GPU that it does not have", failure);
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
    const driver::Call call{returned->function, 0};
    if (is_bad_ordinal(*returned)) {
      note_bad_ordinal(call, std::nullopt);
    } else if (is_fabric_error(*returned)) {
      note_failed_call("fabric-error", "the fabric between the GPUs is not usable",
                       failed_call(call, returned->result));
    }
  }
};

}  // namespace

const Guard& gpu_access() {
  static constinit const GpuAccess instance;
  return instance;
}

}  // namespace gpushim::guards
