// Tries the steps of starting CUDA again when they fail in a way that may pass.
//
// It has to be done at the driver: the runtime keeps its first cuInit failure for good. Nothing else is ever retried.
// Frameworks recover from a failed allocation, load, launch or collective themselves, and need the answer at once.

#include <sys/syscall.h>

#include <algorithm>
#include <atomic>
#include <chrono>

#include "base/shared.h"
#include "base/text.h"
#include "driver/errors.h"
#include "driver/state.h"
#include "guards/guard.h"
#include "journal/journal.h"
#include "options/current.h"
#include "system/gpus.h"
#include "system/signals.h"

namespace gpushim::guards {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using driver::Call;
using driver::Result;
using driver::Stage;

constexpr Clock::duration first_pause = 20ms;
constexpr Clock::duration longest_pause = 400ms;

struct Step {
  Stage stage;
  std::optional<int> device;
  bool operator==(const Step&) const = default;
};

// From a step's failure to that step's next success. All calls and threads that fail meanwhile share its deadline.
struct Episode {
  Step step;
  Clock::time_point deadline;
};

constinit Shared<std::optional<Episode>> episode;
constinit std::atomic<bool> ever_failed{false};

Step step_of(const Call& call) {
  return {call.stage, call.stage == Stage::stream ? driver::current_device() : call.device};
}

// 100 is also the lasting answer of a machine without a GPU.
bool gpu_should_be_visible() {
  const sys::Machine machine = sys::read_machine();
  return machine.usable_gpus > 0 && sys::select_gpus(getenv("CUDA_VISIBLE_DEVICES"), machine) == sys::Selection::some;
}

bool may_pass(const Call& call, Result result) {
  if (result == driver::out_of_memory) return call.stage == Stage::context || call.stage == Stage::stream;
  // cuInit gives 3 for some failed system calls, and for good in a process that inherited the driver.
  if (result == driver::not_initialised) return call.stage == Stage::init && driver::status().loaded_in == getpid();
  if (result == driver::no_device) return gpu_should_be_visible();
  return driver::class_of(result) == driver::ErrorClass::may_pass;
}

Clock::time_point join_episode(const Step& step) {
  ever_failed = true;
  const auto current = episode.lock();
  if (!*current) *current = Episode{step, Clock::now() + options().retry};
  return (*current)->deadline;
}

void cut_episode_short() {
  if (const auto current = episode.lock(); *current) (*current)->deadline = Clock::now();
}

bool episode_is_spent() {
  const auto current = episode.lock();
  return *current && (*current)->deadline <= Clock::now();
}

void end_episode(const Step& step) {
  if (const auto current = episode.lock(); *current && (*current)->step == step) current->reset();
}

// While it lives, a handled SIGINT or SIGTERM is kept back, so that one arriving during a driver call still ends the
// wait. The host's handler runs afterwards. One without a handler ends the process, as ever.
class Interruptible {
 public:
  Interruptible() : watched_(handled()), block_(watched_) {
    for (const int signal : {SIGINT, SIGTERM}) {
      if (block_.was_blocked(signal)) sigdelset(&watched_, signal);  // the host collects these itself
    }
  }

  // Returns false when interrupted. Other signals, SIGCHLD among them, are handled as usual meanwhile.
  [[nodiscard]] bool pause(Clock::duration length) const {
    for (const auto end = Clock::now() + length; length > 0s; length = end - Clock::now()) {
      const timespec time{length / 1s, length % 1s / 1ns};
      siginfo_t info{};
      const int signal = sigtimedwait(&watched_, &info, &time);
      if (signal < 0) continue;
      syscall(SYS_rt_tgsigqueueinfo, getpid(), syscall(SYS_gettid), signal, &info);
      return false;
    }
    return true;
  }

 private:
  static sigset_t handled() {
    sigset_t set = sys::signal_set();
    for (const int signal : {SIGINT, SIGTERM}) {
      struct sigaction action {};
      sigaction(signal, nullptr, &action);
      if (action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN) sigaddset(&set, signal);
    }
    return set;
  }

  sigset_t watched_;
  sys::SignalBlock block_;
};

// Between half and all of `pause`, so that a node's ranks do not return in step. It leaves the host's rand() alone.
Clock::duration jittered(Clock::duration pause) {
  const uint64_t noise = (Clock::now().time_since_epoch().count() + getpid()) * 0x9e3779b97f4a7c15U;
  return pause / 2 + Clock::duration((noise >> 16) % (pause / 2).count());
}

std::string seconds(Clock::duration time) {
  const auto tenths = (time + 50ms) / 100ms;
  return time < 995ms ? cat((time + 500us) / 1ms, " ms")
                      : cat(tenths / 10, tenths % 10 != 0 ? cat('.', tenths % 10) : "", " s");
}

struct Cause {
  std::string why;
  std::string help;
};

Cause likely_cause(Result result, Stage stage) {
  if (result == driver::out_of_memory) {
    return {"other processes likely hold the GPU's memory", "stop the holders, or choose another GPU"};
  }
  if (result == 46) {
    return {"the GPU is likely in exclusive mode, and in use",
            "choose another GPU, or have an administrator run `nvidia-smi -c DEFAULT`"};
  }
  if (result == 802) {
    return {"the fabric manager is likely not running",
            "have an administrator run `systemctl start nvidia-fabricmanager`"};
  }
  if (result >= 805 && result <= 809) {
    return {"the MPS server is likely down or full", "check nvidia-cuda-mps-control, and CUDA_MPS_PIPE_DIRECTORY"};
  }
  const sys::Machine machine = sys::read_machine();
  if (stage == Stage::init && machine.gpu_nodes > 0 && !machine.has_uvm_node) {
    return {"/dev/nvidia-uvm is missing",
            "have an administrator run `nvidia-modprobe -u -c 0`, and pass that device to the container if in one"};
  }
  if (stage == Stage::init && result != driver::no_device) {
    return {"the nvidia_uvm kernel module is likely in a bad state, as after a suspend",
            "have an administrator run `rmmod nvidia_uvm && modprobe nvidia_uvm`"};
  }
  return {
      "the driver likely cannot reach the GPU",
      "start the job again; if that fails too, have an administrator check `nvidia-smi`, and `dmesg` for Xid messages"};
}

// One call's tries, and the findings about them.
class Attempt {
 public:
  Attempt(const Call& call, Result first)
      : call_(call), step_(step_of(call)), failure_(first), deadline_(join_episode(step_)) {}

  void run(const std::function<Result()>& again) {
    if (Clock::now() >= deadline_) return give_up("");
    const Interruptible signals;
    for (Clock::duration pause = first_pause;; pause = std::min(2 * pause, longest_pause)) {
      const Result result = again();
      ++tries_;
      if (result == driver::success || !may_pass(call_, result)) return finish(result);
      failure_ = result;
      const Clock::duration left = deadline_ - Clock::now();
      if (left <= 0s || episode_is_spent()) return give_up("");
      if (pause == first_pause) say_waiting(left);
      if (!signals.pause(std::min(jittered(pause), left))) {
        cut_episode_short();
        return give_up(", until a signal ended the wait");
      }
    }
  }

 private:
  [[nodiscard]] std::string cause() const { return cat(call_.name, ' ', step_.device.value_or(-1), ' ', failure_); }

  [[nodiscard]] Finding finding(Code code, Severity severity, const std::string& outcome, std::string help) const {
    const auto device = driver::device_at(step_.device);
    return {code,
            severity,
            cat(call_.name, " failed", device ? cat(" on GPU ", device->index) : "", " with ",
                driver::describe(failure_), outcome),
            std::move(help),
            {{"call", call_.name},
             {"error", failure_},
             {"device", step_.device},
             {"gpu_uuid", device ? Value(device->uuid) : Value()},
             {"attempts", tries_},
             {"waited_ms", (Clock::now() - start_) / 1ms}},
            cause()};
  }

  void say_waiting(Clock::duration left) const {
    Finding waiting = finding("retry-waiting", Severity::warning, cat("; trying again for up to ", seconds(left)),
                              "GPUSHIM_RETRY sets the limit");
    waiting.details.push_back({"why", likely_cause(failure_, step_.stage).why});
    journal::record(std::move(waiting));
  }

  void finish(Result result) const {
    if (result != driver::success) {
      give_up(cat(", and then with ", driver::describe(result), ", which waiting cannot cure"));
    } else {
      end_episode(step_);
      journal::record(finding("retry-recovered", Severity::warning,
                              cat(", and worked at try ", tries_, ", after ", seconds(Clock::now() - start_)),
                              "nothing, unless it keeps happening on this host"));
    }
  }

  void give_up(std::string_view ending) const {
    const bool allowed = options().retry > 0s;
    // Someone who turns retries off expects failures, unless an error is to end the job.
    const Severity severity = allowed || options().strict_errors ? Severity::error : Severity::note;
    if (journal::repeat("retry-exhausted", cause(), severity)) return;
    const std::string outcome = tries_ > 1
                                    ? cat(ending, " (", tries_, " tries in ", seconds(Clock::now() - start_), ')')
                                : allowed ? "; the time for retries is already spent"
                                          : "; retries are off";
    const Cause likely = likely_cause(failure_, step_.stage);
    Finding exhausted = finding("retry-exhausted", severity, outcome, likely.help);
    exhausted.details.push_back({"why", likely.why});
    journal::record(std::move(exhausted));
  }

  const Call& call_;
  Step step_;
  Result failure_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point deadline_;
  int tries_ = 1;
};

class Retry final : public Guard {
  void may_retry(const Call& call, Result& result, const std::function<Result()>& again) const override {
    if (driver::initialised_before_fork() || !may_pass(call, result)) return;
    // Stored at once, so that a failure of gpushim's own after a successful try cannot lose that try's handle.
    Attempt(call, result).run([&] { return result = again(); });
  }

  void started(const Call& call) const override {
    if (ever_failed) end_episode(step_of(call));
  }
};

constinit const Retry instance;

}  // namespace

const Guard& retry() { return instance; }

}  // namespace gpushim::guards
