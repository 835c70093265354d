#include "base/child.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>

#include "base/deadline.h"
#include "base/files.h"
#include "base/signals.h"

namespace gpushim::sys {
namespace {

constexpr size_t max_result_bytes = 64 << 20;
// A child that is stuck in the driver may not die when it is killed.
constexpr std::chrono::seconds longest_death(1);

std::vector<char*> pointers_to(const std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  for (size_t i = 0; i < texts.size(); ++i) pointers[i] = const_cast<char*>(texts[i].c_str());
  return pointers;
}

// The child's steps between vfork and exec. They are raw system calls, since a preloaded wrapper of dup2 or sigaction
// would update its own tables, in memory that is still the parent's. Returns the errno.
int become(char** command, char** variables, std::vector<int>& streams, int signal_when_orphaned) {
  syscall(SYS_setsid);
  syscall(SYS_prctl, PR_SET_PDEATHSIG, signal_when_orphaned);
  const int count = static_cast<int>(streams.size());
  // Out of each other's way first.
  for (int& stream : streams) stream = static_cast<int>(syscall(SYS_fcntl, stream, F_DUPFD_CLOEXEC, count));
  for (int i = 0; i < count; ++i) {
    if (streams[i] < 0 || syscall(SYS_dup3, streams[i], i, 0) < 0) return errno;
  }
  constexpr std::array<uint64_t, 4> zeros{};  // to the kernel, both SIG_DFL and an empty mask
  for (int number = 1; number < NSIG; ++number) syscall(SYS_rt_sigaction, number, &zeros, nullptr, sizeof zeros[0]);
  syscall(SYS_rt_sigprocmask, SIG_SETMASK, &zeros, nullptr, sizeof zeros[0]);
  execve(command[0], command, variables);
  return errno;
}

bool has_ended(pid_t child) {
  return wait_until(longest_death, [&] { return waitpid(child, nullptr, WNOHANG) != 0; });
}

class Pipe {
 public:
  Pipe() : Pipe(open_ends()) {}
  explicit operator bool() const { return reader && *writer; }

  Descriptor reader;
  std::optional<Descriptor> writer;

 private:
  explicit Pipe(std::array<int, 2> ends)
      : reader(above_standard_streams(Descriptor(ends[0]))), writer(above_standard_streams(Descriptor(ends[1]))) {}

  static std::array<int, 2> open_ends() {
    std::array<int, 2> ends{};
    return pipe2(ends.data(), O_CLOEXEC) == 0 ? ends : std::array{-1, -1};
  }
};

// Pipes, so that a full disk loses nothing. This process keeps both ends of most: writing then never raises SIGPIPE,
// and nothing waits for a pipe to close, which a grandchild may hold open for ever.
class Conversation {
 public:
  explicit Conversation(const Exchange& exchange) : exchange_(exchange), outputs_(exchange.outputs.size() + 1) {}
  Conversation(const Conversation&) = delete;
  Conversation& operator=(const Conversation&) = delete;

  ~Conversation() {
    if (child_ == 0 || (is_over_ && has_ended(child_))) return;
    // SIGTERM first, so that the child can end children of its own.
    for (const int signal : {SIGTERM, SIGKILL}) {
      if (kill(child_, signal) != 0 || has_ended(child_)) return;
    }
  }

  int start(const Program& program) {
    const Descriptor nothing(unsent_.empty() ? open("/dev/null", O_RDONLY | O_CLOEXEC) : -1);
    std::vector<int> streams = {nothing ? nothing.get() : input_.reader.get()};
    for (const Pipe& pipe : outputs_) {
      if (!pipe || !input_) return errno;
      streams.push_back(pipe.writer->get());
    }
    fcntl(input_.writer->get(), F_SETFL, O_NONBLOCK);
    const int error = spawn(program, streams, SIGTERM, child_);
    outputs_.back().writer.reset();
    return error;
  }

  Reply finish() {
    constexpr int heartbeat_ms = 20;
    std::vector<char> buffer;
    const auto read_from = [&](const Pipe& pipe) {
      buffer.resize(std::max(fcntl(pipe.reader.get(), F_GETPIPE_SZ), PIPE_BUF));  // so that one read empties it
      return Bytes(buffer.data(), std::max<ssize_t>(read(pipe.reader.get(), buffer.data(), buffer.size()), 0));
    };
    // The result comes first, so that the round which sees its end also sees all that was written before it.
    std::vector<pollfd> watched = {{outputs_.back().reader.get(), POLLIN, 0}, {-1, POLLOUT, 0}};
    for (size_t i = 0; i + 1 < outputs_.size(); ++i) watched.push_back({outputs_[i].reader.get(), POLLIN, 0});

    std::string result;
    const auto deadline = std::chrono::steady_clock::now() + exchange_.limit;
    for (bool is_late = false; !is_over_ && !is_late && result.size() < max_result_bytes;) {
      exchange_.heartbeat();
      is_late = std::chrono::steady_clock::now() > deadline;
      watched[1].fd = unsent_.empty() ? -1 : input_.writer->get();
      if (poll(watched.data(), watched.size(), heartbeat_ms) <= 0) continue;
      if (watched[0].revents != 0) {
        const Bytes more = read_from(outputs_.back());
        result += more;
        is_over_ = more.empty() || more.ends_with('\n');
      }
      if (watched[1].revents != 0) {
        unsent_.remove_prefix(std::max<ssize_t>(write(watched[1].fd, unsent_.data(), unsent_.size()), 0));
      }
      for (size_t i = 0; i < exchange_.outputs.size(); ++i) {
        if (watched[i + 2].revents != 0) exchange_.outputs[i](read_from(outputs_[i]));
      }
    }
    return {0, !is_over_, result.ends_with('\n') ? std::optional(std::move(result)) : std::nullopt};
  }

 private:
  const Exchange& exchange_;
  Bytes unsent_ = exchange_.input;
  Pipe input_;
  std::vector<Pipe> outputs_;  // the last is for the result
  pid_t child_ = 0;
  bool is_over_ = false;
};

}  // namespace

int spawn(const Program& program, std::vector<int> streams, int signal_when_orphaned, pid_t& child) {
  std::vector<char*> command = pointers_to(program.command);
  std::vector<char*> variables = pointers_to(program.variables);
  // A handler must not run in the child, which shares this process's memory.
  const SignalBlock block(every_signal());
  volatile int error = 0;
  const pid_t pid = vfork();  // NOLINT(bugprone-unsafe-functions)
  if (pid == 0) {
    error = become(command.data(), variables.data(), streams, signal_when_orphaned);
    _exit(127);
  }
  if (pid < 0) return errno;
  error != 0 ? void(has_ended(pid)) : void(child = pid);
  return error;
}

Reply run_exchange(const Program& program, const Exchange& exchange) {
  Conversation conversation(exchange);
  const int error = conversation.start(program);
  return error != 0 ? Reply{error} : conversation.finish();
}

}  // namespace gpushim::sys
