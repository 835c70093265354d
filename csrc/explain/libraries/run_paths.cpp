#include "explain/libraries/run_paths.h"

namespace gpushim::rules {
namespace {

bool holds_stubs(const Disk& disk, const std::string& directory) {
  auto parts = split(directory, "/");
  std::erase(parts, ".");
  if (parts.empty() || parts.back() != "stubs") return false;
  if (disk.exists(directory)) return disk.exists(directory + "/libcuda.so") || disk.exists(directory + "/libcuda.so.1");
  // The machine that runs the file may have a toolkit that this one lacks.
  parts.pop_back();
  return (!parts.empty() && (parts.back() == "lib" || parts.back() == "lib64")) || contains(lower(directory), "cuda");
}

}  // namespace

std::vector<Finding> check_run_path(const Disk& disk, const std::string& file, const Names& entries) {
  Names stubs;
  Names gone;
  for (const std::string_view entry : entries) {
    // Resolving $ORIGIN costs system calls, and matters only for stubs.
    const std::string origin(contains(entry, "stubs") ? directory_name(disk.real_path(file)) : "");
    if (holds_stubs(disk, replace_all(replace_all(entry, "$ORIGIN", origin), "${ORIGIN}", origin))) {
      stubs.push_back(entry);
    } else if (entry.starts_with('/') && !contains(entry, "$") && !disk.exists(std::string(entry))) {
      gone.push_back(entry);
    }
  }
  std::vector<Finding> findings;
  if (!stubs.empty()) {
    findings.push_back(
        {"stale-rpath",
         Severity::error,
         cat("the run path of ", file_name(file), " holds the CUDA toolkit's stubs, on which every call fails"),
         "relink without that -rpath (-L is enough for linking), or remove it with `patchelf --set-rpath`",
         {{"file", file}, {"where", stubs}}});
  }
  if (!gone.empty()) {
    findings.push_back({"stale-rpath",
                        Severity::note,
                        cat("the run path of ", file_name(file), " names a directory that does not exist here"),
                        "nothing, unless a library is missing; `patchelf --set-rpath` removes it",
                        {{"file", file}, {"where", gone}}});
  }
  return findings;
}

}  // namespace gpushim::rules
