#include "preload/journal/log.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <list>
#include <utility>

#include "base/deadline.h"
#include "base/files.h"
#include "base/shared.h"
#include "base/shield.h"
#include "base/text.h"
#include "model/findings/identity.h"
#include "preload/journal/output.h"

namespace gpushim::journal {
namespace {

constexpr std::chrono::seconds wait_for_line(1);
constexpr std::chrono::seconds wait_at_exit(2);

struct Line {
  std::string directory;
  std::string text;
};

struct Log {
  // The first is being written, by the thread that was started for it or for one before it. The journal's limit on
  // causes bounds their number.
  std::list<Line> lines;
  std::optional<LogFailure> failure;
  std::string name;
  bool torn = false;  // the last line was cut short; for the writer alone
};

constinit Shared<Log> log;
constinit std::atomic<bool> writer_is_late{false};

std::string new_log_name() {
  constexpr size_t longest_host = 128;  // a file's name has at most 255 bytes
  std::string host = host_name().substr(0, longest_host);
  std::ranges::replace(host, '/', '_');
  // Containers repeat host names and pids, so the clock tells their files apart.
  return cat(host, '-', getpid(), '-', std::chrono::system_clock::now().time_since_epoch().count(), ".jsonl");
}

// Returns 0, or the errno.
int write_line(const Line& line, const std::string& name, bool& torn) {
  if (const int error = sys::make_directories(line.directory)) return error;
  // Others share the directory: a link or a FIFO under this name is refused.
  const sys::Descriptor file(open(cat(line.directory, '/', name).c_str(),
                                  O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0644));
  if (!file) return errno;
  const std::string text = cat(torn ? "\n" : "", line.text, '\n');
  std::string_view rest = text;
  const int error = write_quietly(file.get(), rest);
  torn = error != 0;
  return error;
}

// It holds no lock while it writes.
void write_all_lines() {
  Log& state = *log.lock();
  for (const Line* line = &log.lock()->lines.front(); line != nullptr;) {
    std::optional<LogFailure> failure;
    contained([&] {
      if (const int error = write_line(*line, state.name, state.torn))
        failure = {line->directory, sys::error_text(error)};
    });
    const auto locked = log.lock();
    if (failure) state.failure = std::move(failure);
    state.lines.pop_front();
    line = state.lines.empty() ? nullptr : &state.lines.front();
  }
}

void wait_for_writer(std::chrono::seconds limit) {
  wait_until(limit, [] { return log.lock()->lines.empty(); });
}

// Returns whether it is the only one, and so needs a writer.
bool add_line(Line line) {
  const auto state = log.lock();
  if (state->name.empty()) state->name = new_log_name();
  state->lines.push_back(std::move(line));
  return state->lines.size() == 1;
}

}  // namespace

std::optional<LogFailure> append_to_log(const std::string& directory, std::string line) {
  if (add_line({directory, std::move(line)})) {
    Completion completion = Completion::not_started;
    contained([&] { completion = run_within(wait_for_line, write_all_lines); });
    if (completion == Completion::not_started) write_all_lines();
    writer_is_late = completion == Completion::late;
  } else if (!writer_is_late) {
    wait_for_writer(wait_for_line);
  }
  return std::exchange(log.lock()->failure, std::nullopt);
}

bool log_is_behind() { return writer_is_late; }

std::optional<LogFailure> finish_log() {
  wait_for_writer(wait_at_exit);
  const auto state = log.lock();
  if (state->lines.empty()) return std::exchange(state->failure, std::nullopt);
  return LogFailure{state->lines.front().directory, "its file system does not answer"};
}

}  // namespace gpushim::journal
