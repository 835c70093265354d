// The code, the headline and the facts of a finding about GPU code. explain/images adds the cause and the help.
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
  GPUSHIM_MEMBERS(file, package, gpu, target, builder, archs, name, not_healed)
};

// Code that a GPU cannot run as it is: the driver refuses it, or must compile it first.
struct UnfitCode {
  Subject subject;
  LibraryVerdict verdict;
  Error damage = {};                  // why gpushim could not read all of an image that the driver refused
  std::optional<int> built_for = {};  // a major version of CUDA, if the trouble is that the driver's is older
  bool wants_package = false;         // the explainer is to look it up
  GPUSHIM_MEMBERS(subject, verdict, damage, built_for, wants_package)
};

Finding plain_finding(const UnfitCode& code, Severity severity);

// The details that all such findings share. The summary is left empty.
Finding about_file(const Subject& subject, const LibraryVerdict& verdict, Code code, Severity severity);
std::string name_in(const Subject& subject);

// With the driver's switches as they are in this process.
image::Target target_in_environment(int arch, std::optional<image::Version> driver);

// The code under which a fit is reported.
Code code_for(image::Fit fit);
// A library is one finding for each GPU architecture, however many of its images fail and however that is learnt.
std::string cause_of(const std::string& file, const image::Target& target);

// For code that the driver must compile. The amount decides.
Severity severity_of_jit(const LibraryVerdict& verdict);

// Of the verdict's entries that a newer driver would take, the one that asks least of it. Null when none is known.
const image::Entry* least_demanding(const LibraryVerdict& verdict, const image::Target& target);
// What makes that one too new: "PTX", "Tile IR" and so on.
std::string_view too_new_form(const LibraryVerdict& verdict, const image::Target& target);

// Why the driver refused an image. Nothing when the image itself is at fault.
std::optional<image::Fit> reason_for_refusal(driver::Result result, const image::Image& refused,
                                             const image::Target& target);

// The first symbol is the main one.
void name_kernels(Finding& finding, std::span<const std::string> symbols);

}  // namespace gpushim::rules
