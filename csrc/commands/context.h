// Where the commands run: gpushim's own files, and the Python environment that they examine.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/value.h"

namespace gpushim::commands {

using Paths = std::vector<std::string>;
using Variables = std::map<std::string, std::string>;

// From describe() in python/gpushim/_inside.py.
struct Python {
  explicit Python(const Value& facts);

  std::string executable;
  std::string version;        // "3.12.3"
  Paths path;                 // sys.path
  Paths prefixes;             // sys.prefix, then sys.base_prefix
  Paths package_directories;  // where to look for a package's libraries
  Paths scan_directories;     // what a scan of the environment covers
  Value editable_owners;      // for those of editable installs, which no RECORD lists: the package, by path
  std::string torch;          // PyTorch's directory; this and the next two are empty without it
  std::string torch_version;
  std::string torch_cuda;
  bool torch_is_cpu_only;  // built without CUDA, ROCm or XPU
};

// The source of _inside.py, which any Python can run.
std::string_view python_helper();

class Context {
 public:
  // For the `gpushim` executable.
  Context();
  // For Python, whose `package` directory holds the rest.
  Context(const std::string& package, const Value& python_facts);

  [[nodiscard]] const std::string& command() const { return command_; }
  // These throw UsageError when the installation is broken.
  const std::string& core();
  std::string preloadable_core();
  std::string selftest_file(std::string_view name);

  // Null when there is none. The first call may run it.
  const Python* python();
  // Takes that of a job in its place. `facts` are null for a job without Python.
  void use_python(const Value& facts);
  // Why a Python that is there could not be asked; empty otherwise.
  [[nodiscard]] const std::string& python_failure() const { return python_failure_; }
  // The command that runs the Python package's own command line. Empty when there is no such package.
  [[nodiscard]] const Paths& python_package() const { return python_package_; }
  // Variables for that command. A prefix has its own Python, so they say where the user's PyTorch is.
  Variables variables_for_python_package();

  // Called now and then during long work. It may throw to cancel the work.
  std::function<void()> heartbeat = [] {};

 private:
  void ask_python(const Paths& command);

  std::string command_;
  std::string core_;
  Paths python_package_;
  bool in_prefix_ = false;
  bool python_is_known_ = false;
  std::optional<Python> python_;
  std::string python_failure_;
};

}  // namespace gpushim::commands
