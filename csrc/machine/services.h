// The state of what the driver relies on outside this process: its daemons, and the nvidia_uvm kernel module.
#pragma once

#include <optional>
#include <string>

namespace gpushim::sys {

// MPS's control socket, or the directory on the way to it, whose permissions keep this user out. Empty when none does.
std::string mps_obstacle();

bool has_nvswitch();
// Nothing where other users' processes cannot be seen, as in a container.
std::optional<bool> fabric_manager_runs();

std::optional<int> seconds_since_boot();
// Since the machine started. Nothing when the kernel does not say.
std::optional<int> times_suspended();
// Whether nvidia_uvm was loaded with uvm_disable_hmm=1.
bool hmm_is_disabled();

}  // namespace gpushim::sys
