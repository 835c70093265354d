// Tries the steps of starting CUDA again when they fail in a way that may pass.
//
// It has to be done at the driver: the runtime keeps its first cuInit failure for good. Nothing else is ever retried.
// Frameworks recover from a failed allocation, load, launch or collective themselves, and need the answer at once.

#include <unistd.h>

#include <algorithm>
#include <atomic>

#include "base/environment.h"
#include "base/shared.h"
#include "base/text.h"
#include "driver/errors.h"
#include "driver/queries.h"
#include "driver/state.h"
#include "guards/guard.h"
#include "guards/retry/episodes.h"
#include "journal/journal.h"
#include "options/current.h"
#include "system/gpus.h"

namespace gpushim::guards {
namespace {

using namespace std::chrono_literals;
using driver::Call;
using driver::Clock;
using driver::Result;
using driver::Stage;
using driver::Tries;

// A shorter wait is told only by its outcome.
constexpr Clock::duration wait_worth_telling = 1s;

constinit Shared<Episodes> episodes;
constinit std::atomic<bool> ever_failed{false};

Step step_of(const Call& call) {
  return {call.stage, call.stage == Stage::stream ? driver::current_device() : call.device};
}

bool code_may_pass(const Call& call, Result result) {
  if (result == driver::out_of_memory) return call.stage == Stage::context || call.stage == Stage::stream;
  // cuInit gives 3 for some failed system calls, and for good in a process that inherited the driver.
  if (result == driver::not_initialised) return call.stage == Stage::init && driver::status().loaded_in == getpid();
  return result == driver::no_device || driver::class_of(result) == driver::ErrorClass::may_pass;
}

bool may_pass(const Call& call, Result result) {
  if (!code_may_pass(call, result)) return false;
  // A later step shows that a GPU is visible.
  if (call.stage != Stage::init && result != driver::no_device) return true;
  const bool needs_nodes = result == driver::no_device || driver::status().needs_nodes;
  return !sys::no_gpu_can_be_visible(variable("CUDA_VISIBLE_DEVICES"), sys::read_machine(), needs_nodes);
}

// Between half and all of `pause`, so that a node's ranks do not return in step. It leaves the host's rand() alone.
Clock::duration jittered(Clock::duration pause, Clock::time_point now) {
  const uint64_t noise = (now.time_since_epoch().count() + getpid()) * 0x9e3779b97f4a7c15U;
  return pause - Clock::duration((noise >> 16) % ((pause / 2).count() + 1));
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
  if (result == driver::device_unavailable) {
    return {"the GPU is likely in exclusive mode, and in use",
            "choose another GPU, or have an administrator run `nvidia-smi -c DEFAULT`"};
  }
  if (result == 802) {
    return {"the fabric manager is likely not running",
            "have an administrator run `systemctl start nvidia-fabricmanager`"};
  }
  if (result == 919) {
    return {"the GPU fabric is not ready yet",
            "raise GPUSHIM_RETRY, or have an administrator check the Fabric section of `nvidia-smi -q`"};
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

// The findings about one call's tries.
class Messages {
 public:
  Messages(const Call& call, const Step& step, const Tries& tries, Result failure)
      : call_(call), step_(step), tries_(tries), failure_(failure) {}

  void waiting(Clock::duration left) const {
    if (tries_.count == 2 || !journal::has("retry-waiting", cause())) {
      Finding waiting = finding("retry-waiting", Severity::warning, cat("; trying again for up to ", seconds(left)),
                                "GPUSHIM_RETRY sets the limit");
      waiting.details.push_back({"why", likely_cause(failure_, step_.stage).why});
      journal::record_unprinted(std::move(waiting));
    }
    if (waited() >= wait_worth_telling) journal::print_stored("retry-waiting", cause());
  }

  void recovered() const {
    journal::record(finding("retry-recovered", Severity::warning,
                            cat(", and worked at try ", tries_.count, ", after ", seconds(waited())),
                            "nothing, unless it keeps happening on this host"));
  }

  void exhausted(std::string_view ending) const {
    const bool allowed = options().retry > 0s;
    // Someone who turns retries off expects failures, unless an error is to end the job.
    const Severity severity = allowed || options().strict_errors ? Severity::error : Severity::note;
    if (journal::repeat("retry-exhausted", cause(), severity)) return;
    const std::string outcome = tries_.count > 1 ? cat(ending, " (", tries_.count, " tries in ", seconds(waited()), ')')
                                : allowed        ? "; the time for retries is already spent"
                                                 : "; retries are off";
    const Cause likely = likely_cause(failure_, step_.stage);
    Finding exhausted = finding("retry-exhausted", severity, outcome, likely.help);
    exhausted.details.push_back({"why", likely.why});
    journal::record(std::move(exhausted));
  }

 private:
  [[nodiscard]] Clock::duration waited() const { return tries_.now - tries_.first_failed; }
  [[nodiscard]] std::string cause() const { return cat(call_.name, ' ', step_.device.value_or(-1), ' ', failure_); }

  [[nodiscard]] Finding finding(Code code, Severity severity, const std::string& outcome, std::string help) const {
    const auto device = driver::identify_device(step_.device);
    return {code,
            severity,
            cat(call_.name, " failed", step_.device ? cat(" on GPU ", *step_.device) : "", " with ",
                driver::describe(failure_), outcome),
            std::move(help),
            {{"call", call_.name},
             {"error", failure_},
             {"device", step_.device},
             {"gpu_uuid", device && !device->uuid.empty() ? Value(device->uuid) : Value()},
             {"attempts", tries_.count},
             {"waited_ms", waited() / 1ms}},
            cause()};
  }

  const Call& call_;
  Step step_;
  const Tries& tries_;
  Result failure_;
};

Episode join_episode(const Step& step, const Tries& tries) {
  ever_failed = true;
  const bool busy = tries.latest == driver::device_unavailable || tries.latest == driver::out_of_memory;
  const bool several_gpus = step.device && driver::ask_device_count() > 1;
  return episodes.lock()->join({step, busy, tries.now}, options().retry, several_gpus);
}

class Retry final : public Guard {
  void tried(const Call& call, const Tries& tries, std::optional<Clock::duration>& pause) const override {
    if (driver::initialised_before_fork()) return;
    if (tries.latest == driver::success) return Messages(call, step_of(call), tries, tries.previous).recovered();
    if (!may_pass(call, tries.latest)) {
      if (tries.count == 1) return;
      return Messages(call, step_of(call), tries, tries.previous)
          .exhausted(cat(", and then with ", driver::describe(tries.latest), ", which waiting cannot cure"));
    }

    const Step step = step_of(call);
    const Messages messages(call, step, tries, tries.latest);
    if (tries.interrupted) {
      episodes.lock()->cut_short(tries.now);
      return messages.exhausted(", until a signal ended the wait");
    }
    const Episode episode = join_episode(step, tries);
    // Other threads' successes may end one episode after another, but this call waits for one limit at most.
    const Clock::duration left = std::min(episode.deadline, tries.first_failed + options().retry) - tries.now;
    // The failure that starts an episode is tried again at once, even if no time is left for waiting.
    const bool starts_episode = tries.count == 1 && episode.first.time == tries.now && options().retry > 0s;
    if (left <= 0s && !starts_episode) return messages.exhausted("");
    pause = std::min(jittered(pause_before(tries.count + 1, episode), tries.now), std::max<Clock::duration>(left, 0s));
    if (tries.count > 1) messages.waiting(left);
  }

  void started(const Call& call) const override {
    if (!ever_failed) return;
    const Step step = step_of(call);
    episodes.lock()->end(step);
  }
};

}  // namespace

const Guard& retry() {
  static constinit const Retry instance;
  return instance;
}

}  // namespace gpushim::guards
