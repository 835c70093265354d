#include "commands/children/keeper.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <system_error>

#include "base/files.h"
#include "base/json.h"
#include "base/signals.h"
#include "model/facts.h"

namespace gpushim::commands {
namespace {

constexpr int keepers_result = 4;
// Put before each of the command's variables on their way through the keeper, so that LD_PRELOAD does not act on it.
constexpr char variable_mark = '+';

// Until the command ends, or SIGTERM says that it must. It is reaped last, so that its group's number is not reused.
int see_to_end(pid_t pid) {
  const sigset_t all = sys::every_signal();
  siginfo_t end{};
  while (end.si_pid == 0 && sigwaitinfo(&all, nullptr) != SIGTERM) {
    waitid(P_PID, pid, &end, WEXITED | WNOHANG | WNOWAIT);
  }
  kill(-pid, SIGKILL);
  waitid(P_PID, pid, &end, WEXITED);
  return end.si_code == CLD_EXITED ? end.si_status : -end.si_status;
}

}  // namespace

sys::Program under_keeper(const std::string& keeper, sys::Program program) {
  program.command.insert(program.command.begin(), {keeper, child_flag, "keep"});
  for (std::string& entry : program.variables) entry.insert(entry.begin(), variable_mark);
  return program;
}

std::optional<int> status_in(const sys::Reply& reply, const std::string& command) {
  const Value fate = parse_json(reply.result.value_or("")).value_or(Value());
  if (const int error = reply.error != 0 ? reply.error : static_cast<int>(fate["error"].number())) {
    throw std::system_error(error, std::generic_category(), command);
  }
  if (reply.is_late) return std::nullopt;
  // A keeper that was killed writes nothing, and takes the command with it.
  return fate.is_null() ? -SIGKILL : static_cast<int>(fate["status"].number());
}

void keep_child(std::span<const std::string> command) {
  const sys::SignalBlock block(sys::every_signal());
  fcntl(keepers_result, F_SETFD, FD_CLOEXEC);
  sys::Program program{{command.begin(), command.end()}, {}};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (**entry == variable_mark) program.variables.emplace_back(*entry + 1);
  }
  pid_t child = 0;
  const int error = sys::spawn(program, {}, SIGKILL, child);
  const Fields fate = {{"error", error}, {"status", error == 0 ? see_to_end(child) : 0}};
  sys::write_all(keepers_result, Value(fate).json() + '\n');
}

}  // namespace gpushim::commands
