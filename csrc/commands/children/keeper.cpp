#include "commands/children/keeper.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <system_error>

#include "base/signals.h"
#include "base/text.h"
#include "commands/children/in_child.h"

namespace gpushim::commands {
namespace {

constexpr int fate_descriptor = 4;
// Put before each of the command's variables on their way through the keeper, so that LD_PRELOAD does not act on it.
constexpr char variable_mark = '+';
// A command that is stuck in the driver may not die when it is killed.
constexpr int longest_death_ms = 1000;

struct Fate {
  int error = 0;  // the errno, if the command could not run
  int status = 0;
};

std::vector<char*> pointers_to(std::span<const std::string> texts) {
  std::vector<char*> pointers;
  for (const std::string& text : texts) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

sigset_t every_signal() {
  sigset_t all;
  sigfillset(&all);
  return all;
}

struct Start {
  std::vector<char*> command;
  std::vector<char*> variables;
  std::vector<int> streams;
  sigset_t blocked;
  int signal_when_orphaned;
};

// Between vfork and exec, so it makes only system calls. Returns the errno.
int become(Start& start) {
  setsid();
  prctl(PR_SET_PDEATHSIG, start.signal_when_orphaned);
  const int count = static_cast<int>(start.streams.size());
  for (int& stream : start.streams) stream = fcntl(stream, F_DUPFD_CLOEXEC, count);  // out of each other's way
  for (int i = 0; i < count; ++i) {
    if (start.streams[i] < 0 || dup2(start.streams[i], i) < 0) return errno;
  }
  for (int number = 1; number < NSIG; ++number) signal(number, SIG_DFL);
  sigprocmask(SIG_SETMASK, &start.blocked, nullptr);
  execve(start.command[0], start.command.data(), start.variables.data());
  return errno;
}

void reap(pid_t pid) {
  while (waitpid(pid, nullptr, 0) < 0 && errno == EINTR) {
  }
}

// Not posix_spawn, which cannot have the child die with its parent; nor fork, which is slow in a large Python.
pid_t spawn(Start start) {
  const sys::SignalBlock block(every_signal());
  volatile int error = 0;
  const pid_t pid = vfork();  // NOLINT(bugprone-unsafe-functions)
  if (pid == 0) {
    error = become(start);
    _exit(127);
  }
  if (pid > 0 && error == 0) return pid;
  const int cause = pid < 0 ? errno : error;
  if (pid > 0) reap(pid);
  throw std::system_error(cause, std::generic_category(), start.command[0]);
}

// Until the command ends, or SIGTERM says that it must. It is reaped last, so that its group's number is not reused.
int see_to_end(pid_t pid) {
  const sigset_t all = every_signal();
  siginfo_t end{};
  while (end.si_pid == 0 && sigwaitinfo(&all, nullptr) != SIGTERM) {
    waitid(P_PID, pid, &end, WEXITED | WNOHANG | WNOWAIT);
  }
  kill(-pid, SIGKILL);
  waitid(P_PID, pid, &end, WEXITED);
  return end.si_code == CLD_EXITED ? end.si_status : -end.si_status;
}

}  // namespace

Pipe make_pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category(), "a pipe");
  return {sys::Descriptor(ends[0]), sys::Descriptor(ends[1])};
}

KeptChild::KeptChild(const std::string& keeper, const Paths& command, const Paths& variables,
                     const std::array<int, 4>& streams)
    : program_(command.at(0)) {
  Paths words = {keeper, child_flag, "keep"};
  words.insert(words.end(), command.begin(), command.end());
  Paths marked;
  for (const std::string& entry : variables) marked.push_back(variable_mark + entry);
  const sys::Descriptor writer = std::move(fate_.writer);
  std::vector<int> descriptors(streams.begin(), streams.end());
  descriptors.push_back(writer.get());
  keeper_ = spawn({pointers_to(words), pointers_to(marked), descriptors, every_signal(), SIGTERM});
}

KeptChild::~KeptChild() {
  if (!has_ended_) {
    kill(keeper_, SIGTERM);
    if (pollfd fate{descriptor(), POLLIN, 0}; poll(&fate, 1, longest_death_ms) <= 0) kill(keeper_, SIGKILL);
  }
  reap(keeper_);
}

int KeptChild::take_status() {
  has_ended_ = true;
  Fate fate;
  // A keeper that was killed writes nothing, and takes the command with it.
  if (read(descriptor(), &fate, sizeof fate) != sizeof fate) return -SIGKILL;
  if (fate.error != 0) throw std::system_error(fate.error, std::generic_category(), program_);
  return fate.status;
}

void keep_child(std::span<const std::string> command) {
  fcntl(fate_descriptor, F_SETFD, FD_CLOEXEC);
  Paths variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (**entry == variable_mark) variables.emplace_back(*entry + 1);
  }
  Fate fate;
  try {
    fate.status = see_to_end(spawn({pointers_to(command), pointers_to(variables), {}, sys::signal_set(), SIGKILL}));
  } catch (const std::system_error& error) {
    fate.error = error.code().value();
  }
  sys::write_all(fate_descriptor, {reinterpret_cast<const char*>(&fate), sizeof fate});
}

}  // namespace gpushim::commands
