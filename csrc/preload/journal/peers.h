// Lets processes that share no memory, such as spawned workers and the ranks on a node, agree on who prints a cause.
#pragma once

#include <cstdint>

namespace gpushim::journal {

// False if another process that is still alive has claimed `key` in the last minute, and since this one started. So a
// later run is never silenced. Nothing outlives the claimant. If anything fails, the answer is true.
bool claim_among_peers(uint64_t key);

}  // namespace gpushim::journal
