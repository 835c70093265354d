// The words for code that does not suit a GPU, shared by the live guards and the scanner.
#pragma once

#include <optional>
#include <string>

#include "model/driver_errors.h"
#include "model/findings/finding.h"
#include "model/images/builder.h"
#include "model/images/library_verdict.h"

namespace gpushim::rules {

// A file and a GPU.
struct Subject {
  std::string file;
  std::optional<std::string> package;  // "name version"
  std::string gpu;                     // as a user knows it: "GPU 0 (NVIDIA H100, sm_90)"
  image::Target target;
  Builder builder = Builder::other;
  // For one finding that speaks of several GPUs, which `gpu` then lists: their architectures.
  std::vector<int> archs = {};
  std::string name = {};  // for a file whose own name would not tell it from another
  Error not_healed = {};  // why healing did not help, or would not
};

// With the driver's switches as they are in this process.
image::Target target_in_environment(int arch, std::optional<image::Version> driver);

// The code under which a fit is reported.
Code code_for(image::Fit fit);
// A library is one finding for each GPU architecture, however many of its images fail and however that is learnt.
std::string cause_of(const std::string& file, const image::Target& target);

// Whether all of the code is for newer GPUs.
bool is_too_old_for(const LibraryVerdict& verdict, int arch);

// For code that does not run.
Finding explain(const Subject& subject, const LibraryVerdict& verdict, Severity severity);
// For code that the driver must compile. The amount decides the severity.
Severity severity_of_jit(const LibraryVerdict& verdict);
Finding explain_jit(const Subject& subject, const LibraryVerdict& verdict, Severity severity);
// For code of which it cannot be told whether it runs. `unpack_failure` says why a payload stayed closed, if one did.
Finding explain_unknown(const Subject& subject, const LibraryVerdict& verdict, const Error& unpack_failure,
                        Severity severity);
// For a file that a later major version of CUDA built than the driver supports.
Finding explain_later_cuda(const Subject& subject, int built_for, Severity severity = Severity::error);
// For an image that the driver has refused, for `reason`, or for a fault of the image's own.
Finding explain_refusal(const Subject& subject, const image::Image& refused, image::Fit reason);
Finding explain_invalid(const Subject& subject, const image::Image& refused, driver::Result result,
                        bool made_in_memory);
// That reason. Nothing when the image itself is at fault.
std::optional<image::Fit> reason_for_refusal(driver::Result result, const image::Image& refused,
                                             const image::Target& target);
// The first symbol is the main one.
void name_kernels(Finding& finding, std::span<const std::string> symbols);

}  // namespace gpushim::rules
