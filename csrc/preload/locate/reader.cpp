#include "preload/locate/reader.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>

#include "base/files.h"
#include "base/json.h"
#include "base/text.h"

namespace gpushim::guards {
namespace {

constexpr std::chrono::seconds reader_limit(10);
constexpr size_t max_reader_output = 64 << 20;

// Returns 0, or the errno. The child gets no environment, and so none of the job's preloads.
int spawn_reader(const std::string& reader, int dump, int output, pid_t& child) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, dump, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
  std::array<const char*, 5> words = {reader.c_str(), "locate", "/proc/self/fd/0", "--json", nullptr};
  std::array<char*, 1> no_variables = {nullptr};
  const int error =
      posix_spawn(&child, reader.c_str(), &actions, nullptr, const_cast<char**>(words.data()), no_variables.data());
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

// Returns whether the end came in time. The child's status is no guide, since the host may reap it.
bool read_to_end(int pipe, std::string& text) {
  const auto deadline = std::chrono::steady_clock::now() + reader_limit;
  std::vector<char> buffer(1 << 16);
  while (text.size() < max_reader_output) {
    const auto left = (deadline - std::chrono::steady_clock::now()) / std::chrono::milliseconds(1);
    if (left <= 0) break;
    if (pollfd wanted{pipe, POLLIN, 0}; poll(&wanted, 1, static_cast<int>(left)) <= 0) continue;
    const ssize_t size = read(pipe, buffer.data(), buffer.size());
    if (size == 0) return true;
    if (size > 0) text.append(buffer.data(), size);
  }
  return false;
}

}  // namespace

Error read_dump(const std::string& reader, int dump, Value& answer) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return "the reader cannot be started: " + sys::error_text(errno);
  const sys::Descriptor from_reader(ends[0]);
  pid_t child = 0;
  if (const int error =
          spawn_reader(reader, dump, sys::above_standard_streams(sys::Descriptor(ends[1])).get(), child)) {
    return cat(reader, " cannot be started: ", sys::error_text(error));
  }
  std::string text;
  const bool has_ended = read_to_end(from_reader.get(), text);
  if (!has_ended) kill(child, SIGKILL);
  waitpid(child, nullptr, WNOHANG);
  answer = parse_json(text).value_or(Value());
  if (!answer["findings"].is_null()) return {};
  if (!has_ended) return cat("the reader did not finish in ", reader_limit.count(), " s");
  const auto lines = split(text, "\n");
  return lines.empty() ? "the reader gave no answer" : replace_all(lines[0], "/proc/self/fd/0: ", "");
}

}  // namespace gpushim::guards
