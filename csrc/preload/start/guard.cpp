// Names the cause when CUDA cannot start, and waiting would not help.

#include <unistd.h>

#include <algorithm>
#include <map>

#include "base/files.h"
#include "base/shared.h"
#include "base/text.h"
#include "explain/start/driver_install.h"
#include "explain/start/findings.h"
#include "formats/elf/file.h"
#include "model/driver_errors.h"
#include "model/gpus.h"
#include "model/options/current.h"
#include "preload/caller.h"
#include "preload/driver/attach.h"
#include "preload/driver/state.h"
#include "preload/guard.h"
#include "preload/journal/journal.h"
#include "preload/journal/output.h"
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
          cat("this forked process cannot use CUDA, which ", file ? file_name(path) : "the program",
              " had initialised in process ", driver::initialised_in()),
          "start workers with multiprocessing's \"spawn\" method, or fork before the first CUDA call or query",
          {{"file", file ? Value(path) : Value()}, {"parent_pid", driver::initialised_in()}}};
}

void report_wrong_driver(const rules::FailedCall& call) {
  const bool is_stub = call.result == driver::stub_library;
  // CUDA.jl opens its bundled driver by its path to see whether it works, and does without.
  const bool only_tried = !is_stub && driver::opened_only_by_path();
  const Severity severity = only_tried ? Severity::note : Severity::error;
  if (journal::repeat(is_stub ? Code("stub-driver") : Code("driver-mismatch"), is_stub ? "" : call.driver_file,
                      severity))
    return;
  Finding finding = rules::wrong_driver(call);
  finding.severity = severity;
  if (only_tried) set_field(finding.details, {"user_caused", true});
  journal::record(std::move(finding));
}

bool has_own_guard(const rules::FailedCall& call) {
  return driver::may_pass(call.result, call.stage, call.driver_is_inherited) ||
         driver::class_of(call.result) == driver::ErrorClass::sticky ||
         (call.result == driver::invalid_device && call.device);
}

// The process is exiting, or the program passed a later step a bad argument or took it out of turn.
bool is_programs_own_affair(const rules::FailedCall& call) {
  constexpr Result shutting_down = 4;
  constexpr Result invalid_context = 201;
  const bool misused =
      call.result == driver::invalid_value || call.result == driver::not_initialised || call.result == invalid_context;
  return call.result == shutting_down || (misused && call.stage != driver::Stage::init);
}

void report_failed_step(const rules::FailedCall& call) {
  if (is_programs_own_affair(call)) return;
  if (call.stage == driver::Stage::init && !driver::initialised_before_fork()) {
    const sys::Machine machine = sys::read_machine();
    if (rules::sees_no_gpu(call, machine)) return journal::record(rules::no_visible_device(call, machine));
  }
  if (has_own_guard(call)) return;
  const bool only_tried = driver::opened_only_by_path();
  const std::string cause = cat(call.name, ' ', call.result, ' ', call.driver_file);
  const bool is_loud = call.stage == driver::Stage::init && !only_tried;
  if (journal::repeat("start-failed", cause, is_loud ? Severity::error : Severity::note)) return;
  Finding finding = rules::start_failed(call);
  finding.cause = cause;
  if (only_tried) finding.severity = Severity::note;
  journal::record(std::move(finding));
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
      if (!journal::repeat("fork-after-init", "", Severity::error)) journal::record(fork_after_init());
    } else if (rules::blames_library(result)) {
      report_wrong_driver(failed_call(call, result));
    } else if (call.stage != driver::Stage::other) {
      report_failed_step(failed_call(call, result));
    }
  }

  // Without a driver no hook ever runs, so this is the only chance.
  void investigate() const override {
    if (!driver::status().path.empty() || journal::has("no-driver")) return;
    auto absent = rules::check_driver_present();
    if (!absent) return;
    // To name the code is to say that the job needs a driver. One that is off the path may be on a program's run path.
    // Tools such as ls close stderr before they exit, and must not fail without a word.
    const bool is_needed =
        options().strict_about("no-driver") && absent->detail("file").empty() && journal::stderr_is_safe();
    if (!is_needed && std::ranges::none_of(loader::original_paths(), uses_cuda)) return;
    absent->severity = std::min(absent->severity, Severity::warning);  // it may not have wanted the GPU
    journal::record(std::move(*absent));
  }

  void exiting() const override {
    if (options().strict_about("no-driver")) investigate();
  }
};

}  // namespace

const Guard& start_up() {
  static constinit const StartUp instance;
  return instance;
}

}  // namespace gpushim::guards
