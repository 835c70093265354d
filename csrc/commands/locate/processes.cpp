#include "commands/locate/processes.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <map>

#include "base/files.h"
#include "base/processes.h"
#include "base/text.h"
#include "base/usage_error.h"
#include "model/trail/work.h"

namespace gpushim::commands {
namespace {

constexpr size_t max_shown_command = 60;
constexpr useconds_t watching_time = 500'000;

std::string command_of(pid_t pid) {
  const std::string words = sys::read_file(cat("/proc/", pid, "/cmdline"));
  const std::string command = join(split(words, {"\0\n", 2}), " ");
  return cat(command.substr(0, max_shown_command), command.size() > max_shown_command ? "…" : "");
}

std::vector<pid_t> all_processes() {
  std::vector<pid_t> pids;
  for (std::string_view entry : sys::list_directory("/proc")) {
    if (const auto pid = take_number(entry)) pids.push_back(*pid);
  }
  std::ranges::sort(pids);
  return pids;
}

// As the process itself knows it, which differs in a container.
std::string innermost_pid(pid_t pid) {
  const std::string line = line_after(sys::read_file(cat("/proc/", pid, "/status")), "NSpid:");
  const auto numbers = split(line, " \t");
  return numbers.empty() ? cat(pid) : std::string(numbers.back());
}

// Empty if it has none.
std::string trail_file(pid_t pid) {
  for (const std::string& descriptor : sys::list_directory(cat("/proc/", pid, "/fd"))) {
    std::string path = cat("/proc/", pid, "/fd/", descriptor);
    if (contains(sys::link_target(path), cat("memfd:", trail::file_label))) return path;
  }
  return "";
}

std::optional<trail::Snapshot> snapshot_of(pid_t pid) {
  const sys::MappedFile file(trail_file(pid));
  const trail::Trail* found = trail::trail_in(file.bytes());
  // A forked worker has its parent's.
  return found != nullptr && cat(found->header.pid) == innermost_pid(pid) ? std::optional(read(*found)) : std::nullopt;
}

// For one that was given by mistake: a launcher is easily taken for its rank, and so is a data loader's worker.
std::vector<pid_t> traced_relatives(pid_t pid) {
  const auto parent_of = [](pid_t child) { return sys::process_status(child).value_or(sys::ProcessStatus{}).parent; };
  std::vector<pid_t> traced = traced_processes();
  std::erase_if(traced, [&](pid_t other) { return other != parent_of(pid) && parent_of(other) != pid; });
  return traced;
}

Fields describe(pid_t pid, const trail::Snapshot& before, const trail::Snapshot& now) {
  std::vector<const trail::PendingStream*> stuck, moving;
  for (const trail::PendingStream& stream : now.streams) {
    const auto is_same = [&](const auto& old) { return old.lane == stream.lane && old.number == stream.number; };
    (std::ranges::any_of(before.streams, is_same) ? stuck : moving).push_back(&stream);
  }
  const bool is_busy = !moving.empty() || before.operations != now.operations || !before.streams.empty();
  const char state = sys::process_status(pid).value_or(sys::ProcessStatus{}).state;
  Fields record = {{"pid", pid},
                   {"rank", now.rank},
                   {"job", unless_empty(now.job)},
                   {"command", command_of(pid)},
                   {"is_stopped", state == 'T' || state == 't'},
                   {"is_incomplete", now.is_incomplete},
                   {"state", !stuck.empty() ? "stalled"
                             : is_busy      ? "busy"
                                            : "idle"}};
  for (Field& each : activity_fields(now, stuck)) record.push_back(std::move(each));
  record.push_back({"moving_streams", field(activity_fields(now, moving), "streams")});
  return record;
}

}  // namespace

std::vector<pid_t> traced_processes() {
  std::vector<pid_t> pids = all_processes();
  std::erase_if(pids, [](pid_t pid) {
    struct stat process {};
    return stat(cat("/proc/", pid).c_str(), &process) != 0 || process.st_uid != geteuid() || !snapshot_of(pid);
  });
  return pids;
}

void check_traced(pid_t pid) {
  struct stat process {};
  if (stat(cat("/proc/", pid).c_str(), &process) != 0) throw UsageError(cat("there is no file or process ", pid));
  if (snapshot_of(pid)) return;
  const std::string label = cat("process ", pid, " (", command_of(pid), ')');
  if (process.st_uid != geteuid() && sys::list_directory(cat("/proc/", pid, "/fd")).empty())
    throw UsageError(cat(label, " is not yours: its user has uid ", process.st_uid));
  if (const auto relatives = traced_relatives(pid); !relatives.empty())
    throw UsageError(cat(label, " keeps no trail; of its parent and children, these do: ", join(relatives)));
  if (const sys::MappedFile file(trail_file(pid)); !file.error() && trail::trail_in(file.bytes()) == nullptr)
    throw UsageError(label + " runs another release of gpushim; use that one's `gpushim locate`");
  throw UsageError(label + " keeps no trail; it must be started with GPUSHIM_LOCATE=on, and have used a GPU");
}

Value::List watch_processes(const std::vector<pid_t>& pids) {
  std::map<pid_t, std::optional<trail::Snapshot>> first;
  for (const pid_t pid : pids) first[pid] = snapshot_of(pid);
  usleep(watching_time);
  Value::List records;
  for (const auto& [pid, before] : first) {
    if (const auto now = snapshot_of(pid); now && before) records.emplace_back(describe(pid, *before, *now));
  }
  return records;
}

}  // namespace gpushim::commands
