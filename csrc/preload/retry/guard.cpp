// Tries the steps of starting CUDA again when they fail with a transient error, such as
// CUDA_ERROR_UNKNOWN (999).
//
// It has to be done at the driver: the runtime keeps its first cuInit failure for good. Nothing else is ever retried.
// Frameworks recover from a failed allocation, load, launch or collective themselves, and need the answer at once.
//
// The driver itself keeps a few failures of its first context creation for the life of the process. Resetting the
// device does not clear them either, so they end in retry-exhausted. A driver call that hangs is not cut short.

#include <unistd.h>

#include <algorithm>
#include <atomic>

#include "base/shared.h"
#include "base/shield.h"
#include "base/text.h"
#include "model/driver_errors.h"
#include "model/gpus.h"
#include "model/options/current.h"
#include "preload/driver/queries.h"
#include "preload/driver/state.h"
#include "preload/explainer/client.h"
#include "preload/guard.h"
#include "preload/journal/journal.h"
#include "preload/journal/probes.h"
#include "preload/retry/episodes.h"
#include "preload/start/busy_gpu.h"
#include "preload/start/failed_call.h"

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

bool worth_retrying(const Call& call, Result result) {
  const FailedCall failure = failed_call(call, result);
  if (!driver::may_pass(result, call.stage, failure.driver_is_inherited)) return false;
  // A later step shows that a GPU is visible.
  if (call.stage != Stage::init && result != driver::no_device) return true;
  return !with_surroundings(failure).sees_no_gpu();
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

// The findings about one call's tries.
class Messages {
 public:
  Messages(const Call& call, const Step& step, const Tries& tries, Result failure)
      : call_(call), step_(step), tries_(tries), failure_(failure) {}

  void waiting(Clock::duration left) const {
    if (tries_.count == 2 || !journal::has("retry-waiting", cause())) {
      const Severity severity = is_busy_among_several(call_, failure_) ? Severity::note : Severity::warning;
      journal::record_unprinted(finding("retry-waiting", severity, cat("; trying again for up to ", seconds(left)),
                                        "GPUSHIM_RETRY sets the limit"),
                                facts_of_failure(described(/*will_be_retried=*/true)));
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
    const bool is_probe = severity == Severity::error && is_busy_among_several(call_, failure_);
    if (journal::repeat_failure("retry-exhausted", cause(), severity, is_probe)) return;
    const std::string outcome = tries_.count > 1 ? cat(ending, " (", tries_.count, " tries in ", seconds(waited()), ')')
                                : allowed        ? "; the time for retries is already spent"
                                                 : "; retries are off";
    const Finding plain = finding("retry-exhausted", severity, outcome, "");
    const Facts facts = facts_of_failure(described(/*will_be_retried=*/false));
    // `gpushim report` must know whether the node or the job is to blame, so even the note is explained at once.
    severity == Severity::note ? journal::record(explainer::explained(plain, facts))
                               : journal::record_failure(plain, facts, is_probe);
  }

  // Returns whether the GPU is in trouble, which no wait cures. The explainer is not asked again about a failure that
  // has already outlasted its retries, since a program may repeat the call many times.
  [[nodiscard]] bool blame_hardware() const {
    if (journal::repeat("hardware-fault", cause(), Severity::error)) return true;
    if (!driver::may_come_from_gpu(failure_) || journal::has("retry-exhausted", cause())) return false;
    explainer::Answers answers;
    // The retries must go ahead even if this fails.
    contained([&] {
      answers = explainer::ask({explainer::question_about(finding("hardware-fault", Severity::error, "", ""),
                                                          facts_of(FirstFailure{described(false)}))});
    });
    if (answers.findings.empty() || answers.findings[0].empty()) return false;
    journal::record(std::move(answers.findings[0][0]));
    return true;
  }

 private:
  [[nodiscard]] FailedStart described(bool will_be_retried) const {
    FailedCall failure = failed_call(call_, failure_);
    failure.will_be_retried = will_be_retried;
    if (const auto device = driver::identify_device(step_.device)) failure.gpu_uuid = device->uuid;
    return with_surroundings(std::move(failure));
  }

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
  const bool several_gpus = step.device && driver::ask_device_count() > 1;
  return episodes.lock()->join({step, driver::means_busy(tries.latest), tries.now}, options().retry, several_gpus);
}

class Retry final : public Guard {
  void tried(const Call& call, const Tries& tries, std::optional<Clock::duration>& pause) const override {
    if (driver::initialised_before_fork()) return;
    if (tries.latest == driver::success) return Messages(call, step_of(call), tries, tries.previous).recovered();
    if (!worth_retrying(call, tries.latest)) {
      if (tries.count == 1) return;
      return Messages(call, step_of(call), tries, tries.previous)
          .exhausted(cat(", and then with ", driver::describe(tries.latest), ", which is not transient"));
    }

    const Step step = step_of(call);
    const Messages messages(call, step, tries, tries.latest);
    if (tries.count == 1 && messages.blame_hardware()) return;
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

  void device_used(const driver::Device& /*device*/) const override { journal::drop_probes(); }
};

}  // namespace

const Guard& retry() {
  static constinit const Retry instance;
  return instance;
}

}  // namespace gpushim::guards
