// Writing from inside somebody else's process: no signal is raised, and no descriptor is kept or trusted.
#pragma once

#include <string>
#include <string_view>

#include "base/bytes.h"

namespace gpushim::journal {

// Remembers what descriptor 2 is at start-up.
void note_stderr();
// Whether descriptor 2 is still a place for messages, and not a file that the host opened after closing it.
bool stderr_is_safe();
// One write, if stderr_is_safe(). If stderr is a pipe that stays full for two seconds, the job goes on, and the text
// waits for the next print, print_backlog() or the process's exit.
void print(std::string_view text);
void print_backlog();
// For a signal handler: it needs no heap and no lock, and keeps nothing for later.
void print_last_words(std::string_view text);

// Appends a line to this process's own file in `directory`. It is with the kernel when this returns.
Error append_to_log(const std::string& directory, std::string line);

}  // namespace gpushim::journal
