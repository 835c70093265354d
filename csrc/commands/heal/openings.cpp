#include "commands/heal/openings.h"

#include <sys/stat.h>

#include "base/files.h"
#include "formats/elf/startup.h"

namespace gpushim::commands::heal {
namespace {

constexpr const char* own_executable = "/proc/self/exe";

loads::Process process_of(const Paths& files) {
  loads::Process process;
  for (const std::string& file : files) {
    // The loader resolves the executable's link, and no library's, to find $ORIGIN.
    const std::string path = process.loaded.empty() ? sys::real_path(file) : file;
    process.loaded.push_back(loads::read_links(path).value_or(loads::Links{path}));
  }
  process.invoked_as = files.at(0);
  // Python links this code too, so the executable may have run paths.
  loads::read_search_paths(loads::read_links(sys::real_path(own_executable)).value_or(loads::Links{""}), process);
  return process;
}

std::string interpreter_of(const std::string& program) {
  return sys::real_path(std::string(elf::read_startup(sys::MappedFile(program).bytes()).interpreter));
}

}  // namespace

loads::Process process_holding(Context& context, const Paths& files, bool is_python) {
  loads::Process process = process_of(files);
  if (is_python && context.python() != nullptr) process.invoked_as = context.python()->prefixes.at(0) + "/bin/python";
  return process;
}

std::optional<loads::Opening> start_of(const std::string& program, std::string_view preloads) {
  struct stat status {};
  if (stat(program.c_str(), &status) != 0 || (status.st_mode & (S_ISUID | S_ISGID)) != 0) return std::nullopt;
  if (interpreter_of(program) != interpreter_of(own_executable)) return std::nullopt;
  loads::Opening opening{process_of({program})};
  for (const std::string_view name : split(preloads, " :")) {
    const auto steps = loads::walk({opening.process, std::string(name)});
    if (!steps.empty() && steps[0].is_new()) opening.process.loaded.push_back(steps[0].file);
  }
  return opening;
}

}  // namespace gpushim::commands::heal
