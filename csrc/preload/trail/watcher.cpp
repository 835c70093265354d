// Each note has a `state`:
//
//   stalled, idle   the wait has lasted a minute. A stall is logged again when what is stalled changes
//   ended           it is over. NCCL's watchdog ends a stall too, just before it kills the process
//   recovered       the process is still launching well after a stall has ended
//   finished        it exits with 0

#include "preload/trail/watcher.h"

#include <unistd.h>

#include <algorithm>
#include <map>
#include <utility>

#include "base/deadline.h"
#include "base/environment.h"
#include "base/shared.h"
#include "base/shield.h"
#include "base/text.h"
#include "model/findings/identity.h"
#include "model/trail/work.h"
#include "preload/journal/journal.h"
#include "preload/trail/cache.h"
#include "preload/trail/store.h"

namespace gpushim::trail {
namespace {

// Time is counted in looks, so a job that is suspended and resumed has not stalled.
constexpr int looks_to_stall = 60;
constexpr int looks_to_recover = 10;
// During a logged wait it glances more often, since a worker may leave by _exit soon after the wait ends.
constexpr int glance_us = 5000;
// For tests: the milliseconds between looks, in place of a second.
constexpr const char* pace_variable = "_GPUSHIM_LOOK_MS";

// What the log says.
struct Logged {
  std::map<size_t, uint64_t> stalls;  // the number of each stalled lane's first unfinished operation
  bool others_progress = false;       // other streams have gone on since those stalled
  bool is_idle = false;
  bool operator==(const Logged&) const = default;
};

struct Watch {
  struct Head {
    uint64_t number;
    int looks;
  };
  std::map<size_t, Head> heads;
  uint64_t finished = 0;  // operations
  int idle_looks = 0;
  std::optional<int> looks_since_stall;  // until it has recovered
  Logged logged;
  bool has_logged = false;
  bool has_exited = false;
};

constinit Shared<Watch> watch;
constinit std::atomic<bool> is_started{false};
constinit std::atomic<bool> is_waiting{false};

// The same in the ranks of one launch, for those that no scheduler gives a job.
std::string peers_of_process() {
  const std::string_view address = environment("MASTER_ADDR");
  const bool is_local = address.empty() || address == "localhost" || address.starts_with("127.");
  return cat(is_local ? host_name() : address, ':', address.empty() ? cat(getppid()) : environment("MASTER_PORT"));
}

void log_note(const char* state, std::string summary, Fields details = {}) {
  details.insert(details.begin(), {{"state", state}, {"peers", peers_of_process()}});
  journal::watch_exit();
  journal::record_every_time(
      {"kernel-stalled", Severity::note, std::move(summary),
       "nothing, if the job goes on. If it hangs, `gpushim report` names the rank that the others wait for",
       std::move(details), state});
}

void log_stall(const Snapshot& process, const Logged& now) {
  std::vector<const PendingStream*> stalled;
  for (const PendingStream& stream : process.streams) {
    if (now.stalls.contains(stream.lane)) stalled.push_back(&stream);
  }
  Fields details = activity_fields(process, stalled);
  const Value::List streams = field(details, "streams").items();
  const Value& first = streams.at(0);
  const bool is_collective = std::ranges::any_of(streams, [](const Value& stream) {
    return stream["has_started"].is_true() && contains(cat(stream["kernel"].text(), stream["in_graph"].text()), "nccl");
  });
  const bool has_started = first["has_started"].is_true();
  details.insert(details.end(), {{"launched", first["launched"]},
                                 {"from", first["from"]},
                                 {"is_collective", is_collective},
                                 {"is_in_own_kernel", !is_collective && has_started && !first["kernel"].is_null()},
                                 {"others_progress", now.others_progress}});
  log_note("stalled",
           cat(first["what"].text(), has_started ? " has been running for a minute" : " has waited a minute to start",
               " on GPU ", first["device"].text()),
           std::move(details));
}

// `looks` is 0 for a look that comes out of turn. Returns whether the process has recovered from a stall.
bool update(Watch& seen, const Snapshot& process, int looks) {
  std::map<size_t, Watch::Head> heads;
  Logged now;
  uint64_t finished = process.operations;
  for (const PendingStream& stream : process.streams) {
    const Watch::Head before = seen.heads[stream.lane];
    const int age = before.number == stream.number ? std::min(before.looks + looks, looks_to_stall) : 0;
    heads[stream.lane] = {stream.number, age};
    if (age == looks_to_stall) now.stalls[stream.lane] = stream.number;
    finished -= stream.latest - stream.number + 1;
  }
  seen.heads = std::move(heads);
  const bool has_progressed = std::exchange(seen.finished, finished) != finished;
  seen.idle_looks = !has_progressed && seen.heads.empty() ? std::min(seen.idle_looks + looks, looks_to_stall) : 0;
  now.is_idle = seen.idle_looks == looks_to_stall;
  now.others_progress =
      !now.stalls.empty() && now.stalls == seen.logged.stalls && (seen.logged.others_progress || has_progressed);
  seen.logged = std::move(now);

  if (!seen.logged.stalls.empty()) seen.looks_since_stall = 0;
  if (!seen.logged.stalls.empty() || !seen.looks_since_stall) return false;
  seen.looks_since_stall = std::min(*seen.looks_since_stall + looks, looks_to_recover);
  if (!has_progressed || seen.looks_since_stall < looks_to_recover) return false;
  seen.looks_since_stall.reset();
  return true;
}

// The caller holds the lock on `seen` throughout, so that the process cannot exit with a note half made.
void look(Watch& seen, int looks) {
  // A dead context's work stays pending, and has had its own finding.
  const auto process = seen.has_exited || journal::has("context-dead") ? std::nullopt : own_snapshot();
  if (!process) return;
  const Logged before = seen.logged;
  const bool has_recovered = update(seen, *process, looks);
  const Logged& now = seen.logged;
  seen.has_logged |= now != before;

  is_waiting = now.is_idle || (!now.stalls.empty() && !now.others_progress);
  if (now != before && !now.stalls.empty()) {
    log_stall(*process, now);
  } else if (now != before && now.is_idle) {
    log_note("idle", "nothing has been launched for a minute", activity_fields(*process, {}));
  } else if (now != before) {
    log_note("ended", before.is_idle ? "the process launches again" : "the stream makes progress again");
  }
  if (has_recovered) log_note("recovered", "the process has gone on working after a stall");
}

// It changes whenever an operation is queued or finishes, and costs far less than a look.
uint64_t glance() {
  const Trail& trail = *current;
  uint64_t stamp = 0;
  for (size_t lane = 0; lane < trail.header.lanes_used; ++lane) {
    stamp = mixed(stamp, trail.lanes[lane].latest);
    for (const auto& mark : trail.marks[trail.lanes[lane].context].lanes[lane]) stamp += mark;
  }
  return stamp;
}

void watch_for_ever(int pause_us) {
  for (uint64_t stamp = 0;;) {
    for (int left = pause_us, nap = 0; left > 0; left -= nap) {
      usleep(nap = is_waiting ? std::min(left, glance_us) : left);
      const uint64_t before = std::exchange(stamp, glance());
      if (is_waiting && stamp != before) contained([] { look(*watch.lock(), 0); });
    }
    contained([] { look(*watch.lock(), 1); });
  }
}

}  // namespace

void start_watcher() {
  if (is_started.exchange(true)) return;
  std::string_view pace = environment(pace_variable);
  const int pause_us = std::clamp(take_number(pace).value_or(1000), 1, 1000) * 1000;
  if (!run_in_background([pause_us] { watch_for_ever(pause_us); }))
    journal::add_gap("no thread could be started, so stalls are not logged");
}

void log_exit(bool failed) {
  const auto seen = watch.lock();
  if (!seen->has_logged) return;
  look(*seen, 0);
  seen->has_exited = true;
  if (!failed) log_note("finished", "the process finishes, after a wait");
}

}  // namespace gpushim::trail
