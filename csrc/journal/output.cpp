#include "journal/output.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>

#include "base/shared.h"
#include "base/text.h"
#include "findings/identity.h"
#include "system/files.h"
#include "system/signals.h"

namespace gpushim::journal {
namespace {

constinit std::atomic<bool> had_stderr{false};
constinit std::atomic<dev_t> first_device{0};
constinit std::atomic<ino_t> first_inode{0};

struct Log {
  std::string name;
  bool torn = false;  // the last line was cut short
};
constinit Shared<Log> log;

// Returns 0, or the errno. A broken pipe or a file size limit must not kill the host.
int write_quietly(int fd, std::string_view text) {
  const sys::SignalBlock block(sys::signal_set(SIGPIPE, SIGXFSZ));
  sigset_t pending;
  sigpending(&pending);
  while (!text.empty()) {
    const ssize_t size = write(fd, text.data(), text.size());
    if (size > 0) {
      text.remove_prefix(size);
      continue;
    }
    const int error = size == 0 ? EIO : errno;
    if (error == EINTR) continue;
    const int raised = error == EPIPE ? SIGPIPE : SIGXFSZ;
    if ((error == EPIPE || error == EFBIG) && sigismember(&pending, raised) == 0) {
      const sigset_t ours = sys::signal_set(raised);
      const timespec at_once{};
      sigtimedwait(&ours, nullptr, &at_once);
    }
    return error;
  }
  return 0;
}

bool is_file(int fd, dev_t device, ino_t inode) {
  struct stat status {};
  return fstat(fd, &status) == 0 && status.st_dev == device && status.st_ino == inode;
}

// dup2 leaves a trace that close and open do not: a twin of the new file, or a saved copy of the old one.
bool was_redirected(const struct stat& now) {
  constexpr int descriptors_searched = 256;
  for (int fd = STDERR_FILENO + 1; fd < descriptors_searched; ++fd) {
    if (is_file(fd, now.st_dev, now.st_ino) || is_file(fd, first_device, first_inode)) return true;
  }
  return is_file(STDOUT_FILENO, now.st_dev, now.st_ino);
}

std::string new_log_name() {
  std::string host = host_name();
  std::ranges::replace(host, '/', '_');
  // Containers repeat host names and pids, so the clock tells their files apart.
  return cat(host, '-', getpid(), '-', std::chrono::system_clock::now().time_since_epoch().count(), ".jsonl");
}

}  // namespace

void note_stderr() {
  struct stat status {};
  had_stderr = fstat(STDERR_FILENO, &status) == 0;
  first_device = status.st_dev;
  first_inode = status.st_ino;
}

bool stderr_is_safe() {
  struct stat now {};
  if (fstat(STDERR_FILENO, &now) != 0) return false;
  if ((had_stderr && is_file(STDERR_FILENO, first_device, first_inode)) || isatty(STDERR_FILENO) == 1) return true;
  if (!had_stderr || (fcntl(STDERR_FILENO, F_GETFD) & FD_CLOEXEC) != 0) return false;
  return (fcntl(STDERR_FILENO, F_GETFL) & O_APPEND) != 0 || was_redirected(now);
}

bool stderr_takes_colour() {
  return isatty(STDERR_FILENO) == 1 && environment("NO_COLOR").empty() && environment("TERM") != "dumb";
}

void print(std::string_view text) {
  if (stderr_is_safe()) write_quietly(STDERR_FILENO, text);
}

Error append_to_log(const std::string& directory, std::string line) {
  const auto state = log.lock();
  if (state->name.empty()) state->name = new_log_name();
  if (const int error = sys::make_directories(directory)) return sys::error_text(error);
  // Others share the directory: a link or a FIFO under this name is refused.
  const sys::Descriptor file(open(cat(directory, '/', state->name).c_str(),
                                  O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0644));
  if (!file) return sys::error_text(errno);
  if (state->torn) line.insert(0, 1, '\n');
  const int error = write_quietly(file.get(), line + '\n');
  state->torn = error != 0;
  return error != 0 ? sys::error_text(error) : Error();
}

}  // namespace gpushim::journal
