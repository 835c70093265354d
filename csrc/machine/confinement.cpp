#include "machine/confinement.h"

#include <gnu/libc-version.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/files.h"
#include "base/text.h"

namespace gpushim::sys {
namespace {

// The kernel answers these arguments with EINVAL before any other check, so another error comes from a filter.
int error_from_filter(long call, long first, long second) {
  return syscall(call, first, second, 0L) < 0 && errno != EINVAL ? errno : 0;
}

bool threads_start_with_clone3() {
  std::string_view version = gnu_get_libc_version();
  return take_prefix(version, "2.") && take_number(version) >= 34;
}

}  // namespace

std::optional<bool> has_seccomp_filter() {
  const std::string status = read_file("/proc/thread-self/status");
  return contains(status, "\nSeccomp:") ? std::optional(contains(status, "\nSeccomp:\t2")) : std::nullopt;
}

std::optional<RefusedCall> first_refused_call() {
  constexpr long clone3 = 435;  // on every architecture; older headers lack it
  if (const int error = error_from_filter(SYS_socket, AF_UNIX, -1)) return RefusedCall{"socket(AF_UNIX)", error};
  if (const int error = error_from_filter(SYS_memfd_create, 0, -1)) return RefusedCall{"memfd_create", error};
  // Docker answers with ENOSYS on purpose, and glibc then falls back on clone.
  const int error = threads_start_with_clone3() ? error_from_filter(clone3, 0, 0) : 0;
  return error != 0 && error != ENOSYS ? std::optional(RefusedCall{"clone3", error}) : std::nullopt;
}

// The mapping shows it however the sanitizer was linked, and wherever its options were set.
bool shadow_gap_is_protected() {
#ifdef __x86_64__
  constexpr std::string_view gap_start = "8fff7000-";
#else
  constexpr std::string_view gap_start = "1200000000-";
#endif
  const std::string maps = read_file("/proc/self/maps");
  return std::ranges::any_of(split(maps, "\n"), [&](std::string_view line) {
    return line.starts_with(gap_start) && contains(line, " ---p ");
  });
}

std::optional<uint64_t> address_space_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return std::nullopt;
  return limit.rlim_cur;
}

}  // namespace gpushim::sys
