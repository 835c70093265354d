// Memory that a process shares with the workers that it forks. exec drops it, so a later run knows nothing of this one.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace gpushim::journal {

// Before any fork. If the memory cannot be had, each process is on its own.
void start_family();

// False if this process or one of its family has claimed `key` before, which must not be 0.
bool claim(uint64_t key);
bool is_claimed(uint64_t key);

// A worker often leaves by _exit, with no chance to speak. So it posts a message beforehand, for its parent or the
// family's first process. A long one is dropped, and only the latest few dozen are kept.
void post_to_parent(std::string_view message);
// Takes back this process's own.
void withdraw_posts();
// Removes and returns those that are for this process.
std::vector<std::string> take_posts();
// Whether any process of the family has ever posted one.
bool has_posts();

}  // namespace gpushim::journal
