// One file's verdicts and findings. Any thread may call this.
#pragma once

#include "tools/scan/inputs.h"
#include "tools/scan/scan.h"

namespace gpushim::scan {

struct Examined {
  std::optional<tools::ScannedFile> file;  // if it has device code
  std::vector<Finding> findings;
  bool unread = false;
  // The architectures on which it runs, if it is a library.
  std::vector<int> runs_on;
  // Findings that are only notes if the rest of its package runs on that architecture.
  std::vector<std::pair<int, Finding>> unless_package_runs;
};

using PackageOf = std::function<std::optional<std::string>(const std::string& path)>;

Examined examine(const Input& input, const tools::ScanRequest& request, const PackageOf& package_of);
// For bytes that are at hand.
Examined examine_bytes(Bytes bytes, const Input& input, const tools::ScanRequest& request);

Finding as_optional(Finding finding, std::string_view reason);

}  // namespace gpushim::scan
