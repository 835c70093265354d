// What one file contributes to its package.
#pragma once

#include <memory>

#include "model/images/builder.h"
#include "model/images/library_verdict.h"

namespace gpushim::scan {

enum class Role : uint8_t {
  library,   // or a program, object or archive, with kernels
  image,     // a loose cubin or fatbin
  input,     // loose PTX, Tile IR or LTO-IR, which a program may compile, link or patch before it loads it
  host,      // it has no kernels, but needs a release of CUDA or links NVRTC
  compiler,  // ptxas or NVRTC
  source,    // CUDA C++
  unread,    // it is damaged or cannot be read, and may have kernels
};

// A file on one GPU with its driver.
struct Outcome {
  std::shared_ptr<const rules::LibraryVerdict> verdict;  // shared among files with equal verdicts
  rules::OldestDrivers oldest_drivers;
};

struct Part {
  std::string path;
  std::optional<std::string> package;
  Role role = Role::library;
  rules::Builder builder = rules::Builder::other;
  bool is_named = false;        // on the command line
  bool is_damaged = false;      // which has a finding of its own
  bool is_specialised = false;  // it has only `a` and `f` images
  bool is_unlinked = false;     // it has only LTO-IR
  bool links_nvrtc = false;
  bool may_compile_instead = false;     // it calls NVRTC, and its prebuilt kernels are few enough to be extras
  std::string ptx_source = {};          // see Contents
  const Part* nvrtc = nullptr;          // the file of that name, if the scan has found it
  std::optional<int> cuda_needed = {};  // the major version that the driver must support
  std::optional<image::Version> built_with = {};  // for a compiler, its own release
  int oldest_arch = 0;                            // among its kernels
  uint64_t code_size = 0;
  std::optional<image::UnpackFailure> unpack_failure = {};
  std::vector<Outcome> outcomes = {};  // one for each column, if it has kernels
};

}  // namespace gpushim::scan
