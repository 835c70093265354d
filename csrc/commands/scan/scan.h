// Judges the GPU code in files, wheels and directories against GPUs, without loading any of it.
//
//   examine.cpp  reads each file, and judges it alone
//   package.cpp  weighs the files of a package together, which decides how severe each one's trouble is
//   wording.cpp  turns troubles into findings
#pragma once

#include "commands/scan/package.h"
#include "commands/scan/request.h"

namespace gpushim::commands {

// A file with device code.
struct ScannedFile {
  std::string path;
  std::optional<std::string> package;
  Paths sass;
  Paths ptx;
  std::vector<image::Verdict> verdicts;  // one for each column

  [[nodiscard]] Fields record(const ScanRequest& request) const;
};

struct ScanResult {
  std::vector<Finding> findings;  // for programs: one for each file and GPU
  std::vector<Finding> digest;    // for people: one for each cause, with the other files that share it in "also"
  std::vector<ScannedFile> files;
  std::vector<scan::Row> rows;
  std::optional<scan::NeededDriver> needed_driver;
  // For the exit status. An error about a file that could not be judged clears judged_all, and is not a fault.
  bool found_fault = false;
  bool judged_all = true;
};

ScanResult scan_files(Context& context, const ScanRequest& request);

// The fields of a scan's JSON, except "findings" and "files".
Fields describe_scan(const ScanRequest& request, const ScanResult& result);
// Prints a table of packages, and then the findings.
void show_scan(const ScanRequest& request, const ScanResult& result);

}  // namespace gpushim::commands
