#include "commands/locate/request.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <csignal>

#include "base/text.h"
#include "base/usage_error.h"
#include "commands/children/child.h"

namespace gpushim::dump {
namespace {

constexpr size_t max_shown_command = 60;

std::string process_label(pid_t pid) {
  const std::string words = sys::read_file(cat("/proc/", pid, "/cmdline"));
  const std::string command = join(split(words, {"\0\n", 2}), " ");
  return cat("process ", pid, " (", printable(command.substr(0, max_shown_command)),
             command.size() > max_shown_command ? "…)" : ")");
}

// For one that was given by mistake: a launcher is easily taken for its rank, and so is a data loader's worker.
std::string armed_relatives(pid_t pid) {
  const auto parent_of = [](std::string_view process) {
    const std::string stat = sys::read_file(cat("/proc/", process, "/stat"));
    const auto fields = split(std::string_view(stat).substr(stat.rfind(')') + 1), " ");
    return fields.size() > 1 ? std::string(fields[1]) : "";
  };
  const std::string parent = parent_of(cat(pid));
  std::vector<int> armed;
  for (const std::string& entry : sys::list_directory("/proc")) {
    std::string_view text = entry;
    const auto other = take_number(text);
    const bool is_related = other && (entry == parent || parent_of(entry) == cat(pid));
    if (is_related && !sys::dump_channel_of(*other).requests.empty()) armed.push_back(*other);
  }
  return join(armed);
}

sys::DumpChannel checked_channel(pid_t pid) {
  struct stat process {};
  if (stat(cat("/proc/", pid).c_str(), &process) != 0) throw UsageError(cat("there is no file or process ", pid));
  if (!sys::Descriptor(open(cat("/proc/", pid, "/fd").c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC))) {
    throw UsageError(cat(process_label(pid), " is not yours: its user has uid ", process.st_uid));
  }
  sys::DumpChannel channel = sys::dump_channel_of(pid);
  if (channel.dump.empty()) {
    const std::string relatives = armed_relatives(pid);
    throw UsageError(cat(process_label(pid), " is not armed; ",
                         relatives.empty() ? "it must be started with GPUSHIM_LOCATE=on, and have used a GPU"
                                           : "of its parent and children, these are: " + relatives));
  }
  if (channel.requests.empty()) {
    throw UsageError(
        cat(process_label(pid), " takes no requests: it could not make a ", "FIFO in /dev/shm, TMPDIR or /tmp"));
  }
  return channel;
}

// Nobody reads the FIFO of a context that has been destroyed.
bool is_request_taken(const sys::Descriptor& held) {
  constexpr int patience_ms = 300;
  const sys::Descriptor pipe(open(cat("/proc/self/fd/", held.get()).c_str(), O_WRONLY | O_NONBLOCK | O_CLOEXEC));
  if (!pipe || sys::write_all(pipe.get(), "\n") != 0) return false;
  for (int waited_ms = 0; waited_ms < patience_ms; ++waited_ms) {
    if (int unread = 0; ioctl(pipe.get(), FIONREAD, &unread) == 0 && unread == 0) return true;
    usleep(1000);
  }
  return false;
}

}  // namespace

ArmedProcess::ArmedProcess(pid_t pid) : ArmedProcess(pid, checked_channel(pid)) {}

// The FIFOs are only held for now. To open one for writing, and close it unused, would show its driver a hang-up.
ArmedProcess::ArmedProcess(pid_t pid, const sys::DumpChannel& channel)
    : pid_(pid), label_(process_label(pid)), dump_(open(channel.dump.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (!dump_) throw UsageError(cat("the files of ", label_, " cannot be opened: ", sys::error_text(errno)));
  for (const std::string& path : channel.requests) requests_.emplace_back(open(path.c_str(), O_PATH | O_CLOEXEC));
}

Reading ArmedProcess::take_dump(double timeout) const {
  std::signal(SIGPIPE, SIG_IGN);
  for (const sys::Descriptor& pipe : requests_) {
    if (is_request_taken(pipe) || sys::is_sealed(dump_.get())) break;
  }
  std::signal(SIGPIPE, SIG_DFL);
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(timeout);
  while (true) {
    const bool has_ended = sys::dump_channel_of(pid_).dump.empty();
    if (sys::is_sealed(dump_.get())) return read_file(cat("/proc/self/fd/", dump_.get()));
    if (has_ended) throw UsageError(label_ + " ended before its dump was whole");
    if (std::chrono::steady_clock::now() > deadline) {
      throw UsageError(
          cat(label_, " gave no dump in ", commands::seconds_text(timeout),
              " s; it may be stopped, or have no context. The request stands, and ends it if its driver sees it"));
    }
    usleep(10'000);
  }
}

Reading read_file(const std::string& path) {
  const sys::MappedFile file(path);
  return file.error() ? Reading{{}, {}, file.error()} : read(file.bytes(), sys::release_pages);
}

}  // namespace gpushim::dump
