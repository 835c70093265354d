// The libraries of the environment's Python packages, and the checks on them. No package's code is run.
#pragma once

#include "commands/children/probe.h"
#include "commands/load/libraries.h"
#include "packages/real_disk.h"
#include "packages/wheels.h"

namespace gpushim::commands {

struct InstalledLibrary {
  std::string path;
  std::string relative;  // to its site
  Paths needed;
  size_t size;
};

// What one wheel installed, or else one directory of a site.
struct InstalledPackage {
  std::string name = {};
  std::optional<Wheel> wheel = {};
  std::vector<InstalledLibrary> libraries = {};
  // Of all its libraries, since one that is loaded first may bring in what another needs.
  Paths run_directories = {};

  // Whether one of its Python files loads libraries, as with ctypes, and has one of the lower-case `words`.
  [[nodiscard]] bool loads_from_python(std::initializer_list<std::string_view> words) const;
  // Whether one of its Python files imports PyTorch, which loads NVIDIA's wheels.
  [[nodiscard]] bool imports_torch() const;
  // Whether that file is in one of `run_directories`.
  [[nodiscard]] bool has_on_run_path(std::string_view file) const;
};

class Installed {
 public:
  // `by_torch` is what PyTorch loads.
  Installed(Context& context, const Python& python, const Probe& machine, const Trace& by_torch);

  // Those of `names` that the loader does not find for the library `user` in this Python. `user` may be empty, for a
  // library without a run path. There are none when the loader cannot be asked.
  [[nodiscard]] Paths unreachable(const std::string& user, const Paths& names) const;
  // A copy of that name, in a package or else in a usual place. Empty when there is none.
  [[nodiscard]] std::string copy_of(const std::string& name, const std::string& user) const;
  [[nodiscard]] bool is_in_a_package(std::string_view path) const { return !site_of(path).empty(); }
  [[nodiscard]] bool is_complete() const { return !disk_.search.timed_out(); }
  // Why `user` does not get `name`. Never make it an error: a job that does not use this package is not affected.
  [[nodiscard]] Finding explain_missing(const std::string& user, const std::string& name, Severity severity) const;

  const Python& python;
  const Trace& by_torch;
  const bool has_gpu;
  std::vector<Wheel> wheels;
  std::map<std::string, sys::Claims> listed;  // the libraries in their RECORDs, by path
  std::vector<InstalledPackage> packages;     // none when the search for libraries did not finish

 private:
  [[nodiscard]] std::string site_of(std::string_view path) const;

  Context& context_;
  sys::RealDisk disk_;
};

// Whether the name of a package or a file says that it is for NVIDIA's GPUs.
bool is_named_for_gpu(std::string_view name);

// The names that cuDNN gives to dlopen, which include parts that its own install may lack.
Paths parts_opened_by(const std::string& cudnn);

// For each package's cuDNN, and any other among the files that a process would get.
std::vector<Finding> find_lost_cudnn_parts(const Installed& installed, const Paths& chosen);
std::vector<Finding> find_unmet_needs(const Installed& installed);
std::vector<Finding> find_overwritten_libraries(const Installed& installed);
std::vector<Finding> find_split_cxx_runtimes(Context& context, const Installed& installed);
std::optional<Finding> find_cpu_only_torch(const Installed& installed, const Probe& machine);

}  // namespace gpushim::commands
