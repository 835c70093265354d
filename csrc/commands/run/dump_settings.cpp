#include "commands/run/dump_settings.h"

#include <unistd.h>

#include <cerrno>

#include "base/files.h"
#include "base/text.h"
#include "base/usage_error.h"

namespace gpushim::commands {

Variables dump_variables(const std::string& directory) {
  if (trim(directory).empty()) throw UsageError("--dump needs a directory");
  const std::string path = sys::tidy(sys::expand_home(directory));
  if (contains(path, "%")) throw UsageError(cat("--dump ", path, ": the driver reads % in a path as a placeholder"));
  int error = sys::make_directories(path);
  if (error == 0 && access((path + "/.").c_str(), W_OK) != 0) error = errno;
  if (error != 0) throw UsageError(cat("--dump ", path, ": ", sys::error_text(error)));
  // Never add skip_abort: the next synchronisation or copy after a fault then returns success.
  return {{"CUDA_ENABLE_COREDUMP_ON_EXCEPTION", "1"},
          {"CUDA_COREDUMP_FILE", path + "/%h-%p-%t.nvcudmp"},
          {"CUDA_COREDUMP_GENERATION_FLAGS",
           "skip_nonrelocated_elf_images,skip_global_memory,skip_shared_memory,skip_local_memory,"
           "skip_constbank_memory"}};
}

}  // namespace gpushim::commands
