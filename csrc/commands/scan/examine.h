// One file's verdicts and findings. Any thread may call this.
#pragma once

#include "commands/scan/inputs.h"
#include "commands/scan/part.h"
#include "commands/scan/request.h"

namespace gpushim::scan {

struct Examined {
  std::optional<Part> part;  // unless it has nothing to do with GPUs
  commands::Paths sass;
  commands::Paths ptx;
  std::vector<Finding> findings;  // those that do not depend on the package's other files
  std::optional<Finding> gap;     // why it could not be judged; this is not a fault
  bool is_not_code = false;
};

using PackageOf = std::function<std::optional<std::string>(const Input& input)>;

Examined examine(const Input& input, const commands::ScanRequest& request, const PackageOf& package_of);
// The same for bytes in memory, for the fuzzer.
Examined examine_bytes(Bytes bytes, const Input& input, const commands::ScanRequest& request);

}  // namespace gpushim::scan
