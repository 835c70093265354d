#include "preload/journal/output.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <list>
#include <utility>

#include "base/shared.h"
#include "base/signals.h"
#include "preload/journal/family.h"
#include "preload/journal/peers.h"

namespace gpushim::journal {
namespace {

constinit std::atomic<pid_t> first_process{0};
constinit std::atomic<bool> had_stderr{false};
constinit std::atomic<dev_t> first_device{0};
constinit std::atomic<ino_t> first_inode{0};

constexpr int patience_ms = 2000;
constexpr size_t max_backlog = 256;

struct Unwritten {
  std::string text;
  std::string topic;
};

constinit Shared<std::list<Unwritten>> backlog;
constinit std::atomic<bool> has_backlog{false};

// Returns false if stderr had no room for all of `text` in time. Asking first keeps a blocking pipe from hanging the
// job.
bool write_stderr(std::string_view& text, int wait_ms) {
  using namespace std::chrono;
  const auto deadline = steady_clock::now() + milliseconds(wait_ms);
  do {
    pollfd request{STDERR_FILENO, POLLOUT, 0};
    const auto left = std::max<int64_t>(ceil<milliseconds>(deadline - steady_clock::now()).count(), 0);
    const int ready = poll(&request, 1, static_cast<int>(left));
    const bool may_write = ready > 0 || (ready < 0 && errno != EINTR);
    if (may_write && write_quietly(STDERR_FILENO, text) != EAGAIN) return true;
  } while (steady_clock::now() < deadline);
  return false;
}

// Libraries mute stderr while they probe CUDA, and then put it back.
bool stderr_is_muted() {
  struct stat now {};
  const bool is_null = fstat(STDERR_FILENO, &now) == 0 && S_ISCHR(now.st_mode) && now.st_rdev == makedev(1, 3);
  return is_null || !stderr_is_safe();
}

bool is_first_to_print(std::string_view topic) {
  const uint64_t key = key_on_stderr(topic);
  return claim(key) && claim_among_peers(key);
}

void write_in_order(std::list<Unwritten>& texts, int wait_ms) {
  for (; !texts.empty() && !stderr_is_muted(); texts.pop_front()) {
    auto& [text, topic] = texts.front();
    if (!topic.empty() && !is_first_to_print(std::exchange(topic, {}))) continue;
    std::string_view rest = text;
    if (write_stderr(rest, wait_ms)) continue;
    text.erase(0, text.size() - rest.size());
    break;
  }
  has_backlog = !texts.empty();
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

}  // namespace

int write_quietly(int fd, std::string_view& text) {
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

void note_start() {
  first_process = getpid();
  struct stat status {};
  had_stderr = fstat(STDERR_FILENO, &status) == 0;
  first_device = status.st_dev;
  first_inode = status.st_ino;
}

bool is_forked_child() { return getpid() != first_process; }

bool stderr_is_safe() {
  struct stat now {};
  if (fstat(STDERR_FILENO, &now) != 0) return false;
  if ((had_stderr && is_file(STDERR_FILENO, first_device, first_inode)) || isatty(STDERR_FILENO) == 1) return true;
  if (!had_stderr || (fcntl(STDERR_FILENO, F_GETFD) & FD_CLOEXEC) != 0) return false;
  return (fcntl(STDERR_FILENO, F_GETFL) & O_APPEND) != 0 || was_redirected(now);
}

uint64_t key_on_stderr(std::string_view topic) {
  struct stat now {};
  fstat(STDERR_FILENO, &now);
  return (std::hash<std::string_view>()(topic) ^ now.st_dev << 40 ^ now.st_ino << 1) | 1;
}

void print(std::string_view text, std::string topic) {
  const auto texts = backlog.lock();
  // A reader that has kept one text waiting is not waited for again.
  const int wait_ms = texts->empty() ? patience_ms : 0;
  if (texts->size() < max_backlog) texts->push_back({std::string(text), std::move(topic)});
  write_in_order(*texts, wait_ms);
}

void print_backlog() {
  if (has_backlog) write_in_order(*backlog.lock(), 0);
}

bool stderr_is_behind() { return has_backlog; }

void finish_printing() { write_in_order(*backlog.lock(), patience_ms); }

void print_last_words(std::string_view text) {
  if (stderr_is_safe()) write_stderr(text, patience_ms);
}

}  // namespace gpushim::journal
