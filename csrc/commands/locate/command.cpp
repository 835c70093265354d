#include <map>

#include "base/files.h"
#include "base/text.h"
#include "base/usage_error.h"
#include "commands/cli/output.h"
#include "commands/locate/dumps.h"
#include "commands/locate/groups.h"
#include "commands/locate/processes.h"
#include "model/driver_abi.h"

namespace gpushim::commands {
namespace {

void print_stream(const Value& stream, const char* pace) {
  using driver::abi::per_thread_stream;
  const auto handle = static_cast<uintptr_t>(stream["stream"].number());
  const int64_t behind = stream["pending"].number() - 1;
  const std::string name = handle < per_thread_stream    ? "the default stream"
                           : handle == per_thread_stream ? "a thread's default stream"
                                                         : "stream " + in_hex(handle);
  say(printable(cat("  GPU ", stream["device"].text(), ", ", name, pace, ": ", stream["what"].text(),
                    stream["has_started"].is_true() ? " is running" : " waits for an event or the host",
                    behind > 0 ? cat(", with ", behind, " more queued") : "")));
  for (const char* label : {"launched", "from", "within", "in_graph", "file"}) {
    if (stream[label].is_null()) continue;
    say(printable(cat("    ", padded(replace_all(label, "_", " ") + ':', 10), stream[label].text())));
  }
}

void print_process(const Value& process) {
  say(printable(cat("process ", process["pid"].text(), " (", process["command"].text(), ')',
                    process["rank"].is_null() ? "" : cat(", rank ", process["rank"].text(), ','), ' ',
                    activity_text(process))));
  for (const Value& stream : process["streams"].items()) print_stream(stream, "");
  for (const Value& stream : process["moving_streams"].items()) print_stream(stream, ", which makes progress");
  if (process["is_incomplete"].is_true()) say("  Some of its launches could not be recorded.");
}

int show_processes(const Output& output, const std::vector<pid_t>& pids, bool groups_them) {
  const Value::List processes = watch_processes(pids);
  if (processes.empty()) throw UsageError("the process has ended");
  std::map<std::string, Value::List> jobs;
  for (const Value& process : processes) jobs[process["job"].text()].push_back(process);
  std::vector<std::string> groups;
  for (const auto& [job, members] : jobs) {
    for (const std::string& group : group_processes(members))
      groups.push_back(jobs.size() > 1 && !job.empty() ? cat("job ", printable(job), ": ", group) : group);
  }
  if (output.is_json()) {
    Output::print_json({}, {{"processes", processes}, {"groups", groups}});
  } else {
    groups_them ? say(join(groups, "\n")) : print_process(processes[0]);
  }
  return 0;
}

// Nothing for a path.
std::optional<int> pid_named(const std::string& word) {
  std::string_view rest = trim(word);
  const auto number = take_number(rest);
  // A job's output directory is often named by a number, but then no process has it.
  const bool is_path = sys::has_entry(word) && !(sys::is_directory(word) && sys::exists("/proc/" + word));
  return rest.empty() && !is_path ? number : std::nullopt;
}

int locate(Context& /*context*/, const Arguments& arguments) {
  const Output output(arguments);
  const Words words = arguments.all();
  if (arguments.has("all") != words.empty()) throw UsageError("give a process id, --all, or a dump or its directory");
  if (words.empty()) {
    const std::vector<pid_t> pids = traced_processes();
    if (pids.empty()) {
      throw UsageError(
          "none of your processes here keeps a trail; one must be started with GPUSHIM_LOCATE=on, and have used a GPU");
    }
    return show_processes(output, pids, /*groups_them=*/true);
  }
  const auto pid = pid_named(words[0]);
  if (!pid) return show_dumps(output, words[0]);
  check_traced(*pid);
  return show_processes(output, {*pid}, /*groups_them=*/false);
}

}  // namespace

Command locate_command() {
  return {.name = "locate",
          .summary = "show what a process's GPUs are running, and from which line; or read CUDA core dumps",
          .run = locate,
          .words = "PID|DIR|DUMP",
          .least_words = 0,
          .most_words = 1,
          .flags = with_output_flags({{"all", "", "group all of your processes on this node by what they wait in"}}),
          .epilogue =
              "A process must run with GPUSHIM_LOCATE=on, and is not disturbed. DIR is that of `gpushim run --dump`. "
              "The exit status is 1 if a dump records a fault, and 2 if there is nothing to read."};
}

}  // namespace gpushim::commands
