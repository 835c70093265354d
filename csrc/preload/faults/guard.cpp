// Reports refused launches and dead contexts from the driver's error log, so that no launch needs a hook.

#include <pthread.h>

#include <atomic>

#include "base/shared.h"
#include "base/text.h"
#include "model/driver_errors.h"
#include "model/options/current.h"
#include "preload/driver/log.h"
#include "preload/driver/state.h"
#include "preload/guard.h"
#include "preload/journal/journal.h"

namespace gpushim::guards {
namespace {

using driver::Result;

constexpr const char* how_to_find_kernel =
    "to learn the kernel and your line, run again with GPUSHIM_LOCATE=on (`gpushim run --locate`)";

// The driver gives its reason in the line before the code.
struct LastLine {
  pthread_t thread;
  std::string text;
};

constinit Shared<LastLine> last_line;
constinit std::atomic<bool> log_understood{false};
constinit std::atomic<bool> log_puzzling{false};

void report_dead_context(Result result, std::string_view function, const std::string& reason,
                         std::optional<int> device = {}) {
  if (journal::repeat("context-dead", "", Severity::error)) return;
  const auto named = device ? driver::identify_device(device) : std::nullopt;
  const std::vector<driver::Device> devices = named ? std::vector{*named} : driver::devices_in_use();
  const bool is_hardware = driver::means_hardware(result);
  Finding plain{is_hardware ? Code("hardware-fault") : Code("context-dead"),
                Severity::error,
                cat("a GPU fault, ", driver::describe(result), ", has ended this process's CUDA context"),
                is_hardware ? "" : how_to_find_kernel,
                {{"evidence", cat("first returned by ", function, reason.empty() ? "" : ": ", reason)},
                 {"call", function},
                 {"error", result}}};
  if (devices.size() == 1) {
    plain.details.insert(plain.details.end(),
                         {{"device", devices[0].index}, {"gpu_uuid", unless_empty(devices[0].uuid)}});
  }
  if (journal::record_last_words(std::move(plain), facts_of(DeadContext{std::string(function), result, devices})))
    journal::exit_strictly();
}

void report_failed_launch(Result result, std::string_view function, const std::string& reason) {
  const std::string cause = cat(result, ' ', reason.substr(0, reason.find_first_of("0123456789")));
  // Only a warning, since the program may have checked the launch, as a tuner does.
  if (journal::repeat("launch-failed", cause, Severity::warning)) return;
  journal::record({"launch-failed",
                   Severity::warning,
                   cat("a kernel did not run: ", function, " failed with ", driver::describe(result)),
                   "correct the launch's block, grid or shared memory, and check cudaGetLastError() after it",
                   {{"why", reason.empty() ? Value() : Value(reason)}, {"call", function}, {"error", result}},
                   cause});
}

// A supervisor that waits for status 86 must learn that it will never come.
void warn_if_relied_on(std::string_view why) {
  constexpr std::array<Code, 6> from_log = {"context-dead",    "launch-failed",  "hardware-fault",
                                            "gpu-memory-full", "invalid-device", "fabric-error"};
  std::vector<std::string_view> missed;
  if (options().strict_errors) missed = {"kernel faults", "failed launches"};
  for (const Code code : from_log) {
    if (options().strict_about(code)) missed.push_back(code.name());
  }
  if (missed.empty() || journal::has("unwatched", join(missed))) return;
  journal::record({"unwatched",
                   Severity::warning,
                   cat("GPUSHIM_STRICT cannot watch for these here: ", join(missed)),
                   "use a driver for CUDA 12.9 or later, and the newest gpushim",
                   {{"why", why}},
                   join(missed)});
}

void check_coverage() {
  constexpr const char* unknown_format = "the driver's error log has an unknown format, so kernel faults may go unseen";
  const driver::Status status = driver::status();
  if (status.has_log == false) warn_if_relied_on("this driver has no error log");
  if (!log_puzzling || log_understood) return;
  journal::add_gap(unknown_format);
  warn_if_relied_on(unknown_format);
}

class KernelFaults final : public Guard {
  void logged(std::string_view message) const override {
    const auto returned = driver::parse_log_line(message);
    std::string reason;
    if (const auto last = last_line.lock(); !returned) {
      *last = {pthread_self(), std::string(trim(message))};
    } else if (last->thread == pthread_self()) {
      reason.swap(last->text);
    }
    if (!returned) {
      // A line that names a code should have been understood.
      if (message.find("CUDA_ERROR_") != std::string_view::npos && !log_puzzling.exchange(true)) check_coverage();
      return;
    }
    log_understood = true;
    const auto [result, function] = *returned;
    if (driver::class_of(result) == driver::ErrorClass::sticky) return report_dead_context(result, function, reason);
    if (function.starts_with("cuLaunch") && driver::refuses_launch(result)) {
      report_failed_launch(result, function, reason);
    }
  }

  void failed(const driver::Call& call, Result result) const override {
    if (driver::class_of(result) == driver::ErrorClass::sticky) report_dead_context(result, call.name, "", call.device);
  }

  void started(const driver::Call& call) const override {
    if (call.stage != driver::Stage::stream) check_coverage();
  }

  void investigate() const override { check_coverage(); }
  void configured() const override { check_coverage(); }
};

}  // namespace

const Guard& kernel_faults() {
  static constinit const KernelFaults instance;
  return instance;
}

}  // namespace gpushim::guards
