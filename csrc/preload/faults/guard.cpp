// Reports refused launches and dead contexts from the driver's error log, so that no launch needs a hook. Under
// GPUSHIM_LOCATE the trail adds which launch it was.

#include <pthread.h>

#include <atomic>
#include <utility>

#include "base/environment.h"
#include "base/shared.h"
#include "base/shield.h"
#include "base/text.h"
#include "model/driver_errors.h"
#include "model/options/current.h"
#include "model/trail/blame.h"
#include "model/trail/work.h"
#include "preload/caller.h"
#include "preload/driver/log.h"
#include "preload/driver/state.h"
#include "preload/guard.h"
#include "preload/journal/journal.h"
#include "preload/trail/store.h"

namespace gpushim::guards {
namespace {

using driver::Result;

// The driver gives its reason in the line before the code.
struct LastLine {
  pthread_t thread;
  std::string text;
};

constinit Shared<LastLine> last_line;
constinit std::atomic<bool> log_understood{false};
constinit std::atomic<bool> log_puzzling{false};

Finding dead_context(Result result, std::string_view function, const std::string& reason) {
  std::optional<Finding> blamed;
  contained([&] {
    if (const auto process = trail::own_snapshot())
      blamed =
          trail::blame(*process, result,
                       environment("CUDA_LAUNCH_BLOCKING") == "1" ? std::nullopt : std::optional(trail::thread_tag()));
  });
  if (blamed) return std::move(*blamed);
  const bool is_hardware = driver::means_hardware(result);
  const char* help = options().locate ? "GPUSHIM_LOCATE recorded no launch that can have caused it; run again under "
                                        "compute-sanitizer"
                                      : "to learn the kernel and your line, run again with `gpushim run --locate` or "
                                        "GPUSHIM_LOCATE=on";
  return {is_hardware ? Code("hardware-fault") : Code("context-dead"),
          Severity::error,
          cat("a GPU fault, ", driver::describe(result), ", has ended this process's CUDA context"),
          is_hardware ? "" : help,
          {{"evidence", cat("first returned by ", function, reason.empty() ? "" : ": ", reason)}}};
}

void report_dead_context(Result result, std::string_view function, const std::string& reason,
                         std::optional<int> device = {}) {
  if (journal::repeat("context-dead", "", Severity::error)) return;
  Finding plain = dead_context(result, function, reason);
  const Value blamed_device = field(plain.details, "device");
  const auto named = blamed_device.is_null() ? driver::identify_device(device)
                                             : driver::known_device(static_cast<int>(blamed_device.number()));
  const std::vector<driver::Device> devices = named ? std::vector{*named} : driver::devices_in_use();
  plain.details.insert(plain.details.end(), {{"call", function}, {"error", result}});
  if (devices.size() == 1) {
    set_field(plain.details, {"device", devices[0].index});
    set_field(plain.details, {"gpu_uuid", unless_empty(devices[0].uuid)});
  }
  const Facts facts = facts_of(DeadContext{std::string(function), result, devices, loaded_frameworks()});
  if (journal::record_last_words(std::move(plain), facts)) journal::exit_strictly();
}

void report_failed_launch(Result result, std::string_view function, const std::string& reason,
                          const trail::Work& launch = {}) {
  const std::string cause = cat(result, ' ', reason.substr(0, reason.find_first_of("0123456789")));
  // Only a warning, since the program may have checked the launch, as a tuner does.
  if (journal::repeat("launch-failed", cause, Severity::warning)) return;
  const auto process = trail::own_snapshot();
  Fields details = process ? trail::work_details(launch, *process) : Fields();
  details.insert(details.end(), {{"why", unless_empty(reason)}, {"call", function}, {"error", result}});
  journal::record({"launch-failed", Severity::warning,
                   cat(trail::name_of(launch), " did not run: ", function, " failed with ", driver::describe(result)),
                   "correct the launch's block, grid or shared memory, and check cudaGetLastError() after it",
                   std::move(details), cause});
}

// What the log has said last on this thread.
std::string take_last_line() {
  const auto last = last_line.lock();
  return last->thread == pthread_self() ? std::exchange(last->text, {}) : "";
}

// A supervisor that waits for status 86 must learn that it will never come.
void warn_if_relied_on(std::string_view why) {
  constexpr std::array<Code, 6> from_log = {"context-dead",    "launch-failed",  "hardware-fault",
                                            "gpu-memory-full", "invalid-device", "fabric-error"};
  std::vector<std::string_view> missed;
  if (options().strict_errors && !options().locate) missed = {"kernel faults", "failed launches"};
  for (const Code code : from_log) {
    const bool trail_sees_it = code == "context-dead" || code == "launch-failed" || code == "hardware-fault";
    if (options().strict_about(code) && !(options().locate && trail_sees_it)) missed.push_back(code.name());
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
    if (!returned) {
      *last_line.lock() = {pthread_self(), std::string(trim(message))};
      // A line that names a code should have been understood.
      if (message.find("CUDA_ERROR_") != std::string_view::npos && !log_puzzling.exchange(true)) check_coverage();
      return;
    }
    log_understood = true;
    const auto [result, function] = *returned;
    const bool is_refused_launch = function.starts_with("cuLaunch") && driver::refuses_launch(result);
    // The trail's wrapper is about to tell of it, with the kernel and its line.
    if (is_refused_launch && contains(function, "Kernel") && trail::current != nullptr) return;
    const std::string reason = take_last_line();
    if (driver::class_of(result) == driver::ErrorClass::sticky) report_dead_context(result, function, reason);
    if (is_refused_launch) report_failed_launch(result, function, reason);
  }

  void launch_refused(const driver::Call& call, Result result, const trail::Work& launch) const override {
    report_failed_launch(result, call.name, take_last_line(), launch);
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
