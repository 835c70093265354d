// Writing from inside somebody else's process: no signal is raised, and no descriptor is kept or trusted.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace gpushim::journal {

// Removes what it has written from `text`, and returns 0 or the errno. A broken pipe or a file size limit must not kill
// the host.
int write_quietly(int fd, std::string_view& text);

// Remembers this process, and what its descriptor 2 is.
void note_start();
bool is_forked_child();
// Whether descriptor 2 is still a place for messages, and not a file that the host opened after closing it.
bool stderr_is_safe();
// One write. If stderr is not safe, is /dev/null, or is a pipe that stays full for two seconds, the job goes on, and
// the text waits for the next print, print_backlog() or finish_printing(). Of the texts with one `topic`, a job's
// processes write only the first to any one file.
void print(std::string_view text, std::string topic = {});
// The key by which the family knows that a topic has been written to what is now stderr.
uint64_t key_on_stderr(std::string_view topic);
void print_backlog();
bool stderr_is_behind();
void finish_printing();
// For a signal handler: it needs no heap and no lock, and keeps nothing for later.
void print_last_words(std::string_view text);

}  // namespace gpushim::journal
