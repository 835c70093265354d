// Memory that a process shares with the workers that it forks. exec drops it, so a later run knows nothing of this one.
#pragma once

#include <cstdint>

namespace gpushim::journal {

// Before any fork. If this fails, each process is on its own.
void start_family();

// False if this process or one of its family has claimed `key` before, which must not be 0.
bool claim(uint64_t key);
bool is_claimed(uint64_t key);

}  // namespace gpushim::journal
