#include "commands/doctor/driver_compiler.h"

#include <algorithm>

#include "base/files.h"
#include "base/text.h"
#include "model/driver_files.h"

namespace gpushim::commands {

std::optional<Finding> check_driver_compiler(const std::string& driver_file) {
  const std::string version = sys::driver_version_of(driver_file);
  std::vector<std::string> faults;
  for (const std::string& part : sys::compiler_parts_of(driver_file)) {
    const auto copies = sys::find_driver_files(part);
    const auto first = std::ranges::find_if(copies, sys::exists);
    const std::string found = first != copies.end() ? sys::driver_version_of(*first) : "";
    if (first == copies.end()) faults.push_back(part + " cannot be found");
    if (!found.empty() && !version.empty() && found != version) faults.push_back(cat(*first, " is of driver ", found));
  }
  if (faults.empty()) return std::nullopt;
  return Finding{"jit-disabled",
                 Severity::warning,
                 "the driver's PTX compiler is incomplete, so only kernels that were built for this GPU can run",
                 sys::is_driver_directory(std::string(directory_name(driver_file)))
                     ? "install all of this driver's libraries, or pass them all to the container"
                     : cat("put the rest of this driver's libraries in ", directory_name(driver_file),
                           ", or take that off the library path"),
                 {{"file", driver_file}, {"evidence", join(faults, "; ")}}};
}

}  // namespace gpushim::commands
