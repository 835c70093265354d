#include "preload/start/confinement.h"

#include <gnu/libc-version.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/files.h"
#include "base/text.h"
#include "preload/explainer/seccomp.h"

namespace gpushim::guards {
namespace {

// The kernel answers these arguments with EINVAL before any other check, so another error comes from a filter.
int error_from_filter(long call, long first, long second) {
  return syscall(call, first, second, 0L) < 0 && errno != EINVAL ? errno : 0;
}

bool threads_start_with_clone3() {
  std::string_view version = gnu_get_libc_version();
  return take_prefix(version, "2.") && take_number(version) >= 34;
}

// The first of a few system calls that the driver makes as it starts, and that a filter refuses; or empty. Each is made
// with arguments that the kernel rejects, so nothing is created.
std::string first_refused_call() {
  constexpr long clone3 = 435;  // on every architecture; older headers lack it
  const auto refused = [](const char* name, int error) { return cat(name, " (", sys::error_text(error), ')'); };
  if (const int error = error_from_filter(SYS_socket, AF_UNIX, -1)) return refused("socket(AF_UNIX)", error);
  if (const int error = error_from_filter(SYS_memfd_create, 0, -1)) return refused("memfd_create", error);
  // Docker answers with ENOSYS on purpose, and glibc then falls back on clone.
  const int error = threads_start_with_clone3() ? error_from_filter(clone3, 0, 0) : 0;
  return error != 0 && error != ENOSYS ? refused("clone3", error) : "";
}

// The mapping shows it however the sanitizer was linked, and wherever its options were set.
bool shadow_gap_is_protected() {
#ifdef __x86_64__
  constexpr std::string_view gap_start = "8fff7000-";
#else
  constexpr std::string_view gap_start = "1200000000-";
#endif
  const std::string maps = sys::read_file("/proc/self/maps");
  return std::ranges::any_of(split(maps, "\n"), [&](std::string_view line) {
    return line.starts_with(gap_start) && contains(line, " ---p ");
  });
}

}  // namespace

std::optional<uint64_t> address_space_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return std::nullopt;
  return limit.rlim_cur;
}

std::optional<Confinement> read_confinement(const FailedCall& call) {
  if (call.result == driver::out_of_memory) return Confinement{address_space_limit(), shadow_gap_is_protected()};
  if (call.result != driver::operating_system) return std::nullopt;
  Confinement confinement;
  const std::string mode = line_after(sys::read_file("/proc/thread-self/status"), "Seccomp:");
  if (!mode.empty()) confinement.has_seccomp_filter = mode == "2";
  // A filter may answer by killing the process, which a job that may yet recover must not risk.
  if (mode == "2" && !call.will_be_retried) confinement.refused_call = first_refused_call();
  if (!confinement.refused_call.empty()) explainer::accept_seccomp_risk();
  return confinement;
}

}  // namespace gpushim::guards
