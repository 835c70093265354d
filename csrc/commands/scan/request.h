// What a scan is asked: which files, against which GPUs and drivers.
#pragma once

#include "commands/context.h"
#include "commands/ignore.h"
#include "model/findings/finding.h"
#include "model/gpu_names.h"
#include "model/images/verdict.h"

namespace gpushim::commands {

enum class Requirement { none, runnable, native };

// One GPU with its driver.
struct Column {
  image::Target target;
  std::optional<rules::Driver> driver;
  std::string label;  // in messages
  // In JSON: "sm_90", or "sm_90@550" where that architecture comes with several drivers.
  std::string key;
  std::string heading;  // in the table
};

struct ScanRequest {
  Paths paths = {};                          // none for the Python environment
  std::optional<rules::Driver> driver = {};  // for each GPU that has none of its own
  std::vector<Column> columns = {};
  bool is_fleet = false;              // some GPU has a driver of its own
  bool lists_support = false;         // no GPU was given or found, so the columns are all that have a name
  bool misses_own_gpus = false;       // see may_hide_gpus()
  bool excuses_nvidias_gaps = false;  // a warning that an NVIDIA library lacks code is only a note
  Requirement requirement = Requirement::none;
  Ignored ignored = Ignored();
  std::vector<Finding> machines_findings = {};  // why no GPU was found
  std::function<void(const std::string& path)> on_file = {};

  [[nodiscard]] bool is_gate() const { return requirement != Requirement::none; }
  // Adds a column, unless there is one for that GPU and driver. `label` defaults to the heading.
  void add_gpu(const rules::NamedGpu& gpu, const std::string& label = {});
};

struct Probe;
// No GPU was found because CUDA hung or failed, so the machine may well have some.
bool may_hide_gpus(const Probe& machine);

// From the user's arguments. Without `gpus` it takes this machine's GPUs and driver.
ScanRequest make_scan_request(Context& context, Paths paths, const std::optional<std::string>& gpus,
                              const std::optional<std::string>& driver, const std::optional<std::string>& requirement);

// The field "fleet" of a scan's JSON.
Value::List describe_fleet(const ScanRequest& request);

}  // namespace gpushim::commands
