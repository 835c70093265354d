// Names the cause when CUDA cannot start, and waiting would not help.

#include <unistd.h>
#include <unwind.h>

#include <algorithm>
#include <map>

#include "base/environment.h"
#include "base/shared.h"
#include "base/text.h"
#include "driver/attach.h"
#include "driver/errors.h"
#include "driver/state.h"
#include "elf/file.h"
#include "guards/guard.h"
#include "journal/journal.h"
#include "loader/address_map.h"
#include "loader/object_files.h"
#include "system/driver_install.h"
#include "system/files.h"
#include "system/gpus.h"
#include "system/library_file.h"

namespace gpushim::guards {
namespace {

using driver::Call;
using driver::Result;

constexpr std::string_view shared_runtime = "libcudart";

// For each file that holds a CUDA runtime, the newest version that it has asked the resolver for.
constinit Shared<std::map<std::string, int>> runtimes;
constinit Shared<std::optional<loader::Mapping>, AfterFork::keep> initialiser;

// The shared runtime, libc's pthread_once beneath it, and libffi only ever act for someone else.
bool acts_for_others(const loader::Mapping& file) {
  constexpr auto names =
      std::to_array<std::string_view>({shared_runtime, "libc.so", "libpthread.so", "libffi", "libgpushim.so"});
  return std::ranges::any_of(names, [&](std::string_view name) { return file_name(file.name).starts_with(name); });
}

std::optional<loader::Mapping> responsible_file(uintptr_t caller) {
  auto file = loader::file_at(caller);
  if (!file || !acts_for_others(*file)) return file;
  // It stops at the first frame of anyone else's, so only well-formed frames are unwound.
  _Unwind_Backtrace(
      [](_Unwind_Context* frame, void* data) {
        const auto here = loader::file_at(_Unwind_GetIP(frame));
        if (here && acts_for_others(*here)) return _URC_NO_REASON;
        if (here) *static_cast<decltype(file)*>(data) = here;
        return _URC_END_OF_STACK;
      },
      &file);
  return file;
}

std::string removal(const std::string& file, const sys::Route& route) {
  return route.variable.empty() ? cat("take ", directory_name(file), " out of run paths and /etc/ld.so.conf.d")
                                : cat("take ", route.entry, " out of ", route.variable);
}

sys::Route route_to_driver(const std::string& file) { return sys::route_to(file, loader::original_paths()); }

Finding stub_driver() {
  const std::string file = driver::status().path;
  const sys::Route route = route_to_driver(file);
  return {"stub-driver",
          Severity::error,
          "the CUDA toolkit's stub was loaded in place of the driver, so every call fails with 34",
          removal(file, route),
          {{"file", file}, {"why", "found through " + route.text}}};
}

Finding driver_mismatch(Result result, Severity severity) {
  const driver::Status status = driver::status();
  // The real file is named for its version, as in libcuda.so.580.65.06.
  const std::string real = sys::real_path(status.path);
  const auto name = file_name(real);
  const auto version = name.substr(std::min(name.size(), std::string_view("libcuda.so.").size()));
  const std::string module = sys::read_machine().module_version;
  const sys::Route route = route_to_driver(status.path);
  const bool shadows = result == driver::compat_not_supported || real.find("compat") != std::string::npos;
  return {"driver-mismatch",
          severity,
          cat("libcuda does not match the kernel module: ", driver::describe(result)),
          shadows ? removal(status.path, route) + ", so that the host's own libcuda wins"
                  : "have an administrator restart the machine, which likely had its driver updated",
          {{"file", status.path},
           {"found", cat("libcuda ", version.find('.') != std::string_view::npos ? version : "of unknown version",
                         ", kernel module ", module.empty() ? "of unknown version" : module)},
           {"why", "found through " + route.text},
           {"error", result},
           {"user_caused", shadows || severity == Severity::note}},
          status.path};
}

// Nothing when a GPU could have been visible: that is a fault, and the retry guard's.
std::optional<Finding> no_visible_device(Result result) {
  using enum sys::Selection;
  const sys::Machine machine = sys::read_machine();
  const auto value = variable("CUDA_VISIBLE_DEVICES");
  const bool about_devices = result == driver::no_device || result == driver::invalid_device;
  const bool needs_nodes = about_devices || driver::status().needs_nodes;
  if (!sys::no_gpu_can_be_visible(value, machine, needs_nodes)) return std::nullopt;
  Finding finding{"no-visible-device", Severity::note, {}, {}, {{"value", value}, {"error", result}}};
  if (sys::no_gpu_can_be_visible(std::nullopt, machine, needs_nodes)) {
    const bool withheld = machine.gpu_nodes > 0;
    finding.summary = withheld ? "this process may not open any of this machine's GPUs" : "there is no GPU here";
    finding.help = withheld ? "ask the scheduler for one (srun --gpus=1), or check the permissions of /dev/nvidia*"
                            : "if this is a container, start it with its GPUs (docker run --gpus all, apptainer --nv)";
    return finding;
  }
  const sys::Selection selection = sys::select_gpus(value, machine);
  const std::string indexes = machine.usable_gpus <= 1 ? "0" : cat("0 to ", machine.usable_gpus - 1);
  finding.severity = selection == hidden ? Severity::note : Severity::error;
  finding.summary = cat("CUDA_VISIBLE_DEVICES=", *value, selection == hidden ? " hides every GPU" : " selects no GPU");
  finding.help = selection == hidden         ? "nothing, if that is meant"
                 : selection == quoted       ? "remove the quotes from its value"
                 : selection == repeated     ? "name each GPU once"
                 : selection == out_of_range ? cat("use ", indexes, "; a scheduler numbers a job's GPUs from 0")
                                             : cat("use ", indexes, ", or a UUID from `nvidia-smi -L`");
  if (machine.usable_gpus == 0) return finding;
  finding.details.push_back({"found", cat("GPU ", indexes, machine.uuids.empty() ? "" : "; ", join(machine.uuids))});
  return finding;
}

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

// Host code that nvcc compiled has this section, whichever way it links the runtime.
bool uses_cuda(const std::string& path) {
  if (file_name(path).starts_with(shared_runtime)) return true;
  const sys::MappedFile mapped(path);
  return elf::File(mapped.bytes()).find(".nvFatBinSegment") != nullptr;
}

// A runtime that finds an old driver gives error 35 by itself, so only its version can be evidence.
std::optional<int> runtime_major(const loader::Mapping& file) {
  if (const auto known = runtimes.lock(); known->contains(file.name)) return known->at(file.name) / 1000;
  const auto name = file_name(file.name);
  const size_t dot = name.find(".so.");
  if (!name.starts_with(shared_runtime) || dot == std::string_view::npos) return std::nullopt;
  auto version = name.substr(dot + 4);
  return take_number(version);
}

class StartUp final : public Guard {
  // Only the runtime starts by asking for an empty name. Others ask for new functions, and do without them.
  void resolved(const Call& call, std::string_view name, int version) const override {
    const auto file = loader::file_at(call.caller);
    const auto known = runtimes.lock();
    if (!file || (!name.empty() && !known->contains(file->name))) return;
    int& newest = (*known)[file->name];
    newest = std::max(newest, version);
  }

  void version_given(const Call& call, int version) const override {
    const auto file = loader::file_at(call.caller);
    const auto major = file ? runtime_major(*file) : std::nullopt;
    const auto driver = image::Version::from_api(version);
    if (major > driver.major) journal::record(*sys::check_driver_age(driver, *major, file->path()));
  }

  void started(const Call& call) const override {
    if (call.stage != driver::Stage::init || *initialiser.lock()) return;
    auto file = responsible_file(call.caller);
    *initialiser.lock() = std::move(file);
  }

  void failed(const Call& call, Result result) const override {
    const bool initialising = call.stage == driver::Stage::init;
    if (result == driver::not_initialised && driver::initialised_before_fork()) {
      if (!journal::repeat("fork-after-init", "", Severity::error)) journal::record(fork_after_init());
    } else if (result == driver::stub_library) {
      if (!journal::repeat("stub-driver", "", Severity::error)) journal::record(stub_driver());
    } else if (result == driver::system_driver_mismatch || result == driver::compat_not_supported) {
      // CUDA.jl opens its bundled driver by path to see whether it works, and falls back on the system's.
      const Severity severity = driver::opened_only_by_path() ? Severity::note : Severity::error;
      const bool known = journal::repeat("driver-mismatch", driver::status().path, severity);
      if (!known) journal::record(driver_mismatch(result, severity));
    } else if (initialising && !driver::initialised_before_fork()) {
      if (auto finding = no_visible_device(result)) journal::record(std::move(*finding));
    }
  }

  // Without a driver no hook ever runs, so this is the only chance.
  void investigate() const override {
    if (!driver::status().path.empty() || journal::has("no-driver")) return;
    auto absent = sys::check_driver_present();
    if (!absent || std::ranges::none_of(loader::original_paths(), uses_cuda)) return;
    absent->severity = std::min(absent->severity, Severity::warning);  // it may not have wanted the GPU
    journal::record(std::move(*absent));
  }
};

}  // namespace

const Guard& start_up() {
  static constinit const StartUp instance;
  return instance;
}

}  // namespace gpushim::guards
