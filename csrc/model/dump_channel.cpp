#include "model/dump_channel.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/environment.h"
#include "base/text.h"

namespace gpushim::sys {
namespace {

// These take the pid that the process knows itself by.
std::string dump_file_name(std::string_view pid) { return cat("gpushim-dump-", pid, '.'); }
std::string request_pipe_prefix(std::string_view pid) { return cat("gpushim-locate-", pid, '.'); }

// In a container it differs from the pid that others see.
std::string pid_known_to(const std::string& process) {
  const std::string status = read_file(process + "/status");
  std::string pid;
  for (const std::string_view line : split(status, "\n")) {
    if (starts_with_any(line, {"Tgid:", "NStgid:"})) pid = split(line, " \t").back();
  }
  return pid;
}

}  // namespace

Descriptor create_dump_file() {
  return above_standard_streams(
      Descriptor(memfd_create(dump_file_name(cat(getpid())).c_str(), MFD_CLOEXEC | MFD_ALLOW_SEALING)));
}

std::string choose_request_pipe() {
  uint64_t noise = 0;
  if (getrandom(&noise, sizeof noise, GRND_NONBLOCK) != sizeof noise) return "";
  for (const std::string_view directory : {std::string_view("/dev/shm"), environment("TMPDIR"), {"/tmp"}}) {
    std::string path = cat(directory, '/', request_pipe_prefix(cat(getpid())), noise);
    if (directory.starts_with('/') && mkfifo(path.c_str(), S_IRUSR | S_IWUSR) == 0 && unlink(path.c_str()) == 0) {
      return path;
    }
  }
  return "";
}

void seal_dump(int dump) { fcntl(dump, F_ADD_SEALS, F_SEAL_SHRINK); }

DumpChannel dump_channel_of(pid_t pid) {
  const std::string process = cat("/proc/", pid);
  const std::string own_pid = pid_known_to(process);
  DumpChannel channel;
  for (const std::string& number : list_directory(process + "/fd")) {
    const std::string path = cat(process, "/fd/", number);
    const std::string target = link_target(path);
    if (contains(target, "memfd:" + dump_file_name(own_pid))) channel.dump = path;
    if (file_name(target).starts_with(request_pipe_prefix(own_pid))) channel.requests.push_back(path);
  }
  return channel;
}

bool is_sealed(int dump) {
  const int seals = fcntl(dump, F_GET_SEALS);
  return seals > 0 && (seals & F_SEAL_SHRINK) != 0;
}

}  // namespace gpushim::sys
