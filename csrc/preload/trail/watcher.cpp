#include "preload/trail/watcher.h"

#include <unistd.h>

#include <algorithm>
#include <map>

#include "base/deadline.h"
#include "base/environment.h"
#include "base/shared.h"
#include "base/shield.h"
#include "base/text.h"
#include "model/trail/work.h"
#include "preload/journal/journal.h"
#include "preload/trail/store.h"

namespace gpushim::trail {
namespace {

// Time is counted in looks, so a job that is suspended and resumed has not stalled.
constexpr int looks_to_stall = 60;
// For tests: the milliseconds between looks, in place of a second.
constexpr const char* pace_variable = "_GPUSHIM_LOOK_MS";

// The number of each stalled lane's first unfinished operation.
using Stalls = std::map<size_t, uint64_t>;

struct Watch {
  struct Head {
    uint64_t number;
    int looks;
  };
  std::map<size_t, Head> heads;
  uint64_t operations = 0;
  int idle_looks = 0;
  // What the log says.
  Stalls stalls;
  bool is_idle = false;
  bool has_logged = false;
  bool has_exited = false;
};

constinit Shared<Watch> watch;
constinit std::atomic<bool> is_started{false};

Finding note_of(const char* state, std::string summary, Fields details) {
  details.insert(details.begin(), {"state", state});
  return {"kernel-stalled",
          Severity::note,
          std::move(summary),
          "nothing, if the job goes on. If it hangs, `gpushim report` names the rank that the others wait for",
          std::move(details),
          state};
}

Finding stall_note(const Snapshot& process, const std::vector<const PendingStream*>& stalled) {
  Fields details = activity_fields(process, stalled);
  const Value::List streams = field(details, "streams").items();
  const Value& first = streams.at(0);
  for (const char* name : {"launched", "from"}) details.push_back({name, first[name]});
  const auto is_nccl = [](const Value& stream) {
    return stream["has_started"].is_true() && contains(cat(stream["kernel"].text(), stream["in_graph"].text()), "nccl");
  };
  details.push_back({"is_collective", std::ranges::any_of(streams, is_nccl)});
  const char* verb =
      first["has_started"].is_true() ? " has been running for a minute" : " has waited a minute to start";
  return note_of("stalled", cat(first["what"].text(), verb, " on GPU ", first["device"].text()), std::move(details));
}

// Returns a note if what the log says is no longer so.
std::optional<Finding> look(const Snapshot& process, Watch& seen) {
  std::map<size_t, Watch::Head> heads;
  std::vector<const PendingStream*> stalled;
  Stalls stalls;
  for (const PendingStream& stream : process.streams) {
    const Watch::Head before = seen.heads[stream.lane];
    const int looks = before.number == stream.number ? std::min(before.looks + 1, looks_to_stall) : 0;
    heads[stream.lane] = {stream.number, looks};
    if (looks < looks_to_stall) continue;
    stalled.push_back(&stream);
    stalls[stream.lane] = stream.number;
  }
  seen.heads = std::move(heads);
  const bool is_quiet = std::exchange(seen.operations, process.operations) == process.operations && seen.heads.empty();
  seen.idle_looks = is_quiet ? std::min(seen.idle_looks + 1, looks_to_stall) : 0;
  const bool is_idle = seen.idle_looks == looks_to_stall;
  if (stalls == seen.stalls && is_idle == seen.is_idle) return std::nullopt;

  const bool was_idle = std::exchange(seen.is_idle, is_idle);
  seen.stalls = std::move(stalls);
  seen.has_logged = true;
  if (!stalled.empty()) return stall_note(process, stalled);
  if (is_idle) return note_of("idle", "nothing has been launched for a minute", activity_fields(process, {}));
  return note_of("ended", was_idle ? "the process launches again" : "the stream makes progress again", {});
}

void look_now() {
  const auto process = own_snapshot();
  // A dead context's work stays pending, and has had its own finding.
  if (!process || journal::has("context-dead")) return;
  auto seen = watch.lock();
  auto note = seen->has_exited ? std::nullopt : look(*process, *seen);
  seen.reset();
  if (!note) return;
  journal::watch_exit();
  journal::record_every_time(std::move(*note));
}

}  // namespace

void start_watcher() {
  if (is_started.exchange(true)) return;
  std::string_view pace = environment(pace_variable);
  const int pause_ms = take_number(pace).value_or(1000);
  const bool runs = run_in_background([pause_ms] {
    while (true) {
      usleep(pause_ms * 1000);
      contained([] { look_now(); });
    }
  });
  if (!runs) journal::add_gap("no thread could be started, so stalls are not logged");
}

void log_exit(bool failed) {
  auto seen = watch.lock();
  seen->has_exited = true;
  if (!seen->has_logged) return;
  seen.reset();
  journal::record_every_time(
      note_of(failed ? "failed" : "finished",
              failed ? "the process exits with a failure, after a wait" : "the process finishes, after a wait", {}));
}

}  // namespace gpushim::trail
