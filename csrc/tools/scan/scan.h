// Judges the GPU code in files, wheels and directories against GPUs, without loading any of it.
#pragma once

#include "findings/finding.h"
#include "image/verdict.h"
#include "tools/context.h"

namespace gpushim::tools {

enum class Requirement { none, runnable, native };

struct ScanRequest {
  Paths paths = {};                                    // none for the Python environment
  std::vector<std::pair<int, std::string>> gpus = {};  // each architecture, and its name in messages
  std::optional<image::Version> driver = {};
  Requirement requirement = Requirement::none;
  std::vector<Finding> machines_findings = {};  // why no GPU was found
  std::function<void(const std::string& path)> on_file = {};

  // Unless its architecture is there already.
  void add_gpu(int arch, std::string label);
};

// From what a user gave. Without `gpus` it takes this machine's GPUs and driver.
ScanRequest make_scan_request(Context& context, Paths paths, const std::optional<std::string>& gpus,
                              const std::optional<std::string>& driver, const std::optional<std::string>& requirement);

// A file with device code.
struct ScannedFile {
  std::string path;
  std::optional<std::string> package;
  Paths sass;
  Paths ptx;
  std::vector<std::pair<int, image::Verdict>> verdicts;  // with no GPU asked for, those that it supports

  [[nodiscard]] Fields record() const;
};

struct ScanResult {
  std::vector<Finding> findings;
  std::vector<ScannedFile> files;
  bool read_no_argument = false;  // every path was a file that could not be read
};

ScanResult scan_files(Context& context, const ScanRequest& request);

// The fields "gpus" and "driver" of a scan's JSON.
Fields describe_targets(const ScanRequest& request);

}  // namespace gpushim::tools
