// Records the facts when CUDA cannot start, and waiting would not help.

#include <unistd.h>

#include <algorithm>
#include <map>

#include "base/files.h"
#include "base/shared.h"
#include "base/text.h"
#include "formats/elf/file.h"
#include "model/driver_errors.h"
#include "model/gpus.h"
#include "model/options/current.h"
#include "preload/caller.h"
#include "preload/driver/attach.h"
#include "preload/driver/state.h"
#include "preload/explainer/client.h"
#include "preload/guard.h"
#include "preload/journal/journal.h"
#include "preload/journal/output.h"
#include "preload/journal/probes.h"
#include "preload/loader/address_map.h"
#include "preload/loader/object_files.h"
#include "preload/start/failed_call.h"

namespace gpushim::guards {
namespace {

using driver::Call;
using driver::Result;

constinit Shared<std::optional<loader::Mapping>, AfterFork::keep> initialiser;

Finding fork_after_init() {
  const auto file = *initialiser.lock();
  const std::string path = file ? file->path() : "";
  return {"fork-after-init",
          Severity::error,
          cat("a forked process cannot use CUDA, which ", file ? file_name(path) : "the program",
              " had initialised in process ", driver::initialised_in()),
          "start workers with multiprocessing's \"spawn\" method, or fork before the first CUDA call or query",
          {{"file", file ? Value(path) : Value()}, {"parent_pid", driver::initialised_in()}}};
}

void report_stub(const FailedCall& call) {
  if (journal::repeat("stub-driver", "", Severity::error)) return;
  journal::record(stub_driver(call.driver_file, Severity::error), facts_of_failure(with_surroundings(call)));
}

void report_mismatch(const FailedCall& call) {
  // CUDA.jl opens its bundled driver by its path to see whether it works, and does without.
  const bool only_tried = driver::opened_only_by_path();
  const Severity severity = only_tried ? Severity::note : Severity::error;
  if (journal::repeat("driver-mismatch", call.driver_file, severity)) return;
  journal::record(
      {"driver-mismatch",
       severity,
       cat("libcuda does not match the kernel module: ", driver::describe(call.result)),
       {},
       {{"file", call.driver_file}, {"error", call.result}, {"user_caused", only_tried ? Value(true) : Value()}},
       call.driver_file},
      facts_of_failure(with_surroundings(call)));
}

// Jobs that need no GPU probe for one too, so seeing none is an error only if this job was meant to have one.
bool was_meant_to_have_gpu(const FailedStart& failure) {
  if (failure.selection() == sys::Selection::hidden) return false;
  if (!failure.launcher.gpus_granted.empty()) return true;
  // With a GPU to be had, only a bad value of CUDA_VISIBLE_DEVICES is left.
  if (!failure.machine.refuses_all_gpus()) return !failure.lacks_gpu_nodes();
  // A container's GPUs are for its jobs, and a Jetson's for all its users. A server's may be kept from some.
  return (failure.launcher.in_container || failure.machine.platform == sys::Platform::jetson) &&
         (failure.node_that_keeps_user_out() != nullptr || failure.container_lost_gpus());
}

void report_no_gpu(const FailedStart& failure) {
  const auto& value = failure.launcher.visible_devices;
  journal::record({"no-visible-device",
                   was_meant_to_have_gpu(failure) ? Severity::error : Severity::note,
                   cat("CUDA sees no GPU", value ? ", with CUDA_VISIBLE_DEVICES=" + *value : ""),
                   {},
                   {{"value", value}, {"error", failure.call.result}}},
                  facts_of_failure(failure));
}

bool has_own_guard(const FailedCall& call) {
  return driver::may_pass(call.result, call.stage, call.driver_is_inherited) ||
         driver::class_of(call.result) == driver::ErrorClass::sticky ||
         (call.result == driver::invalid_device && call.device);
}

// The process is exiting, or the program passed a later step a bad argument or took it out of turn.
bool is_misuse_or_shutdown(const FailedCall& call) {
  constexpr Result shutting_down = 4;
  constexpr Result invalid_context = 201;
  const bool misused =
      call.result == driver::invalid_value || call.result == driver::not_initialised || call.result == invalid_context;
  return call.result == shutting_down || (misused && call.stage != driver::Stage::init);
}

void report_failed_step(const FailedCall& call) {
  if (is_misuse_or_shutdown(call)) return;
  const bool is_init = call.stage == driver::Stage::init;
  if (!is_init && has_own_guard(call)) return;
  const FailedStart failure = with_surroundings(call);
  if (is_init && !driver::initialised_before_fork() && failure.sees_no_gpu()) return report_no_gpu(failure);
  if (has_own_guard(call)) return;

  // A later step also fails when the program only tries out a feature.
  const bool ends_use_of_gpu = is_init || call.result == driver::not_licensed || failure.container_lost_gpus();
  const Severity severity = ends_use_of_gpu && !driver::opened_only_by_path() ? Severity::error : Severity::note;
  Finding finding = about_call("start-failed", severity, call.text(), call);
  finding.cause = cat(call.name, ' ', call.result, ' ', call.driver_file);
  if (!journal::repeat(finding.code, finding.cause, severity)) journal::record(finding, facts_of_failure(failure));
}

// Host code that nvcc compiled has this section, whichever way it links the runtime.
bool uses_cuda(const std::string& path) {
  if (file_name(path).starts_with("libcudart")) return true;
  const sys::MappedFile mapped(path);
  return elf::File(mapped.bytes()).find(".nvFatBinSegment") != nullptr;
}

class StartUp final : public Guard {
  void started(const Call& call) const override {
    if (call.stage != driver::Stage::init || *initialiser.lock()) return;
    auto file = responsible_file(call.caller);
    *initialiser.lock() = std::move(file);
  }

  void failed(const Call& call, Result result) const override {
    if (result == driver::not_initialised && driver::initialised_before_fork()) {
      constexpr bool is_probe = true;
      if (!journal::repeat_failure("fork-after-init", "", Severity::error, is_probe))
        journal::record_failure(fork_after_init(), {}, is_probe);
    } else if (result == driver::stub_library) {
      report_stub(failed_call(call, result));
    } else if (driver::blames_library(result)) {
      report_mismatch(failed_call(call, result));
    } else if (call.stage != driver::Stage::other) {
      report_failed_step(failed_call(call, result));
    }
  }

  // Without a driver no hook ever runs, so this is the only chance.
  void investigate() const override {
    if (!driver::status().path.empty() || journal::has("no-driver")) return;
    const auto absent = find_driver_absent();
    if (!absent) return;
    // To name the code is to say that the job needs a driver. Tools such as ls close stderr before they exit, and must
    // not fail without a word.
    const bool is_demanded = options().strict_about("no-driver") && journal::stderr_is_safe();
    const bool is_used = std::ranges::any_of(loader::original_paths(), uses_cuda);
    if (!is_demanded && !is_used) return;
    // Only a warning, as the job may not have wanted the GPU.
    Finding finding = explainer::explained(no_driver(*absent, Severity::warning), facts_of(*absent));
    // A driver that is off the library path may be on the run path of the program that needs it.
    if (is_used || finding.detail("file").empty()) journal::record(std::move(finding));
  }

  void exiting(bool /*failed*/) const override {
    if (options().strict_about("no-driver")) investigate();
  }
};

}  // namespace

const Guard& start_up() {
  static constinit const StartUp instance;
  return instance;
}

}  // namespace gpushim::guards
