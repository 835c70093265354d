// `gpushim doctor --node`: the machine's checks alone, safe to run beside other people's jobs.
#pragma once

#include "commands/doctor/doctor.h"

namespace gpushim::commands {

struct NodeChecks {
  std::vector<std::pair<std::string, Check>> checks;  // by name, the likeliest root of a fault first
  std::string overview;                               // "8 GPUs: 6 tested, 2 in use"

  [[nodiscard]] std::vector<Finding> findings() const;
};

// It changes this process's environment, so that the children see the machine and not the caller's job.
NodeChecks check_node(Context& context, double timeout, std::optional<int> expected_gpus);

}  // namespace gpushim::commands
