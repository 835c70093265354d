// This process's findings: the one store, and the policy for printing, logging and exiting. A forked child starts with
// none.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "model/findings/finding.h"

namespace gpushim::journal {

inline constexpr int strict_exit_status = 86;

// Whether some text still waits for stderr or the log, or another thread is in the middle of a strict exit.
bool is_unfinished();
// Waits a little for those, as the program exits.
void finish();
// Writes out that text and the program's own buffers. The process must end next, perhaps by way of its crash
// handlers.
void prepare_strict_exit(bool handlers_follow);
[[noreturn]] void exit_strictly();

// Stores a finding, and prints and logs it if its cause is new or has become more severe. Under GPUSHIM_STRICT it may
// not return.
void record(Finding finding);

// For a finding that names the package which owns `file`. Finding that out reads hundreds of files, so for a note it
// waits until somebody asks for the findings; the log has the note without it.
using Describe = std::function<Finding(const std::optional<std::string>& package)>;
void record_with_package(const std::string& file, const Describe& describe);

// For a context that is dead. `general` is stored and logged, for programs that watch for its code, and not printed.
// Returns whether GPUSHIM_STRICT calls for an exit, which is left to the caller.
[[nodiscard]] bool record_last_words(Finding exact, std::optional<Finding> general = {});

// As record(), but it is printed only if print_stored() follows.
void record_unprinted(Finding finding);
void print_stored(Code code, const std::string& cause);

// Counts one more of a finding that is stored at `severity` or above, and says whether there was one. It spares a
// guard the work of describing the same failure again.
bool repeat(Code code, const std::string& cause, Severity severity);

bool has(Code code, const std::string& cause = {});

// Adds or replaces details of a stored finding, for evidence that is too slow to gather when it arises.
void amend(Code code, const std::string& cause, const Fields& details);

// Keeps findings back until the process uses CUDA or gpushim: every shell under a preload would repeat a bad option
// otherwise.
void hold(std::vector<Finding> findings);
// Records what was held, and prints what stderr had no room for.
void deliver_held();

// Logs a record that is not a finding, once per event and details in each process.
void log_event(std::string_view event, const Fields& details);

// States something that gpushim cannot see here. It is inherited across fork, as the blindness is.
void add_gap(const std::string& gap);
// The same, for calls or libraries that pass unseen. It is a finding too, which is printed under GPUSHIM_STRICT.
void note_unwatched(const std::string& gap);
std::vector<std::string> gaps();

// JSON records, oldest first.
std::vector<Fields> findings();
// The errors that have arisen, or arisen again, since the last call.
std::vector<Fields> take_errors();

}  // namespace gpushim::journal
