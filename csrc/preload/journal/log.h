// This process's own file in the log directory.
//
// That is usually on a file server, and a call to one that has died never returns. So each write is left to a
// short-lived thread. If that is late the job goes on, and further lines wait their turn behind it.
#pragma once

#include <optional>
#include <string>

namespace gpushim::journal {

struct LogFailure {
  std::string directory;
  std::string reason;
};

// The line is with the kernel when this returns, unless the directory is slow. The failure may be an earlier line's.
std::optional<LogFailure> append_to_log(const std::string& directory, std::string line);

bool log_is_behind();
// The last wait for such lines, as the process ends.
std::optional<LogFailure> finish_log();

}  // namespace gpushim::journal
