// Which files a load would take, worked out as glibc's loader does it, but with nothing loaded.
//
// Left out are the loader's subdirectories for newer processors, which hold no CUDA library. A run path with $LIB or
// $PLATFORM ends the walk, with no answer.
#pragma once

#include <map>

#include "model/loads/links.h"

namespace gpushim::loads {

struct Process {
  std::vector<Links> loaded;        // in the order of loading, so the executable is first
  Paths library_path = {};          // LD_LIBRARY_PATH, as the loader read it when the process started
  Paths system_path = {};           // the loader's last resort
  std::string invoked_as = {};      // the path that it was run by, which for Python leads to its virtual environment
  bool was_given_own_cuda = false;  // a library of the toolkit that was not found has been taken from its environment
  GPUSHIM_MEMBERS(loaded, library_path, system_path, invoked_as, was_given_own_cuda)

  // Null when the loader would have to search for that name.
  [[nodiscard]] const Links* holder_of(std::string_view name) const;
};

// Sets the two paths to this process's own. `executable` is its own too.
void read_search_paths(const Links& executable, Process& process);

// A call of dlopen. Without a name it is the start of a program, and `loaded` are that and its preloads.
struct Opening {
  Process process;
  std::string name = {};
  std::string caller = {};  // the path of a loaded file; any other stands for the executable
  bool is_deep_bound = false;
  GPUSHIM_MEMBERS(process, name, caller, is_deep_bound)
};

// One name that a load asks for.
struct Step {
  enum class Source : uint8_t {
    nowhere,
    loaded,
    its_path,  // the name is a path
    run_path,
    hosts_run_path,  // the executable's DT_RPATH, for a library
    library_path,
    system,  // the loader's cache, or its last resort
    substitute,
  };

  std::string name;
  std::string user;       // the first file to ask for it
  Paths own_directories;  // the run paths of that, and of the libraries that brought it in
  Source source = Source::nowhere;
  Links file = {};

  [[nodiscard]] bool is_new() const { return source != Source::nowhere && source != Source::loaded; }
  [[nodiscard]] const std::string& soname() const { return file.soname.empty() ? name : file.soname; }
};

// The file to take for a name, whatever a search would find.
using Substitutes = std::map<std::string, std::string>;

// In the loader's order, which is breadth first. Empty if what is asked for is loaded already.
std::vector<Step> walk(const Opening& opening, const Substitutes& substitutes = {});

// What /etc/ld.so.cache has for that name, in the loader's order.
Paths cached_copies(std::string_view name);

}  // namespace gpushim::loads
