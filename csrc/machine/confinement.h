// Limits on this process that can keep the driver from working.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace gpushim::sys {

// Whether this thread has a seccomp filter, as everything in a Docker container does. Nothing when /proc does not say.
std::optional<bool> has_seccomp_filter();

struct RefusedCall {
  std::string_view name;
  int error;
};
// The first of a few system calls that the driver makes as it starts, and that a filter refuses. It makes each with
// arguments that the kernel rejects, so nothing is created. A filter may answer by killing the process: call this only
// once the driver has itself reported a failed system call.
std::optional<RefusedCall> first_refused_call();

// Whether AddressSanitizer has made the addresses between its two shadow regions unusable, as it does by default.
bool shadow_gap_is_protected();

// `ulimit -v`, in bytes. Nothing when there is no limit.
std::optional<uint64_t> address_space_limit();

}  // namespace gpushim::sys
