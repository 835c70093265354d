// A failed call of the driver, and what the evidence says of its cause.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/value.h"
#include "model/driver_errors.h"

namespace gpushim::rules {

struct FailedCall {
  std::string_view name;
  driver::Stage stage;
  driver::Result result;
  std::optional<int> device = {};        // that the call named
  std::optional<int> device_count = {};  // by the driver's own answer
  std::string driver_file = {};
  bool needs_nodes = false;          // false for a driver that does not go through /dev
  bool driver_is_inherited = false;  // it was loaded before a fork, or before gpushim
  bool will_be_retried = false;
  // Lists the process's libraries, which is slow. One's run path may have chosen the driver.
  std::vector<std::string> (*libraries)() = nullptr;
  std::string gpu_uuid = {};  // of `device`, if it is known
};

enum class Blame {
  machine,
  job,     // its environment, image or arguments
  nobody,  // a job without a GPU may be meant to have none
};

struct Diagnosis {
  std::string cause;  // its name in the table; empty when the evidence shows none
  std::string why;    // without a cause, the possibilities
  std::string help;   // without a cause, what to look at next
  Blame blame = Blame::machine;
  Fields details = {};
};

}  // namespace gpushim::rules
