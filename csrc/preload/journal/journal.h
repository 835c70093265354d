// This process's findings: the one store, and the policy for printing, logging and exiting. A forked child starts with
// none.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/facts.h"

namespace gpushim::journal {

inline constexpr int strict_exit_status = 86;

// Whether some text still waits for stderr or the log, another thread is in the middle of a strict exit, or an
// explanation waits for the job to fail.
bool is_unfinished();
// Makes that true from now on, so that the guards are told how the job ends. Other processes pay nothing at their exit.
void watch_exit();
// The program is exiting, and the guards are about to be told. If it has `failed`, its probes become errors.
void begin_exit(bool failed);
// Sees to what is unfinished, as the program exits with `status`.
void finish(int status);
// Writes out that text and the program's own buffers, and ends the process.
[[noreturn]] void exit_strictly();

// Stores a finding, and prints and logs it if its cause is new or has become more severe. Under GPUSHIM_STRICT it may
// not return. With `facts` it is explained first, unless it is a note that is not printed: that waits until the program
// asks for its findings. The explainer may sharpen the code, but the calls below still know the finding by this one.
void record(Finding finding, Facts facts = {});
// For what comes and goes: a repeat is logged too.
void record_every_time(Finding finding);
// For a context that is dead. It is known as context-dead whatever its own code, and GPUSHIM_STRICT stops at either.
// Returns whether that calls for an exit, which is left to the caller.
[[nodiscard]] bool record_last_words(Finding finding, Facts facts = {});
// As record(), but it is printed only if print_stored() follows.
void record_unprinted(Finding finding, Facts facts);
void print_stored(Code code, const std::string& cause);

// A binding shows a finding with this code. None is printed at the exit, even one that is only recorded then. Returns
// the texts of those that stderr has had already.
std::vector<std::string> note_shown(Code code);

// Counts one more of a finding that is stored at `severity` or above, and says whether there was one. It spares a
// guard the work of describing the same failure again.
bool repeat(Code code, const std::string& cause, Severity severity);

// Whether an error has been recorded, which leaves no need to look for another cause of a failure.
bool has_told_of_failure();
bool has(Code code, const std::string& cause = {});

// Keeps findings back until the process uses CUDA or gpushim: every shell under a preload would repeat a bad option
// otherwise.
void hold(std::vector<Finding> findings);
// Records what was held, and prints what stderr could not take.
void deliver_held();

// Logs a record that is not a finding, once per event and details in each process.
void log_event(std::string_view event, const Fields& details);

// States something that gpushim cannot see here. It is inherited across fork, as the blindness is.
void add_gap(const std::string& gap);
// The same, for calls or libraries that pass unseen. It is a finding too, which is printed under GPUSHIM_STRICT.
void note_unwatched(const std::string& gap, const char* help = "a newer gpushim may close this gap");
std::vector<std::string> gaps();

// JSON records, oldest first. Those that have not been explained are explained now.
std::vector<Fields> findings();
// The errors and failed launches that have arisen, or arisen again, since the last call.
std::vector<Fields> take_errors();

}  // namespace gpushim::journal
