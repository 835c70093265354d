// The words for code that does not suit a GPU, shared by the live guards and the scanner.
#pragma once

#include <optional>
#include <string>

#include "findings/finding.h"
#include "image/judgement.h"

namespace gpushim::image {

// A file and a GPU.
struct Subject {
  std::string file;
  std::optional<std::string> package;  // "name version"
  std::string gpu;                     // as a user knows it: "GPU 0 (NVIDIA H100, sm_90)"
  Target target;
};

// The code under which a fit is reported.
Code code_for(Fit fit);
// A library is one finding for each GPU architecture, however many of its images fail and however that is learnt.
std::string cause_of(const std::string& file, const Target& target);

// For code that does not run.
Finding explain(const Subject& subject, const Judgement& judgement, Severity severity);
// For code that the driver must compile. The amount decides the severity.
Finding explain_jit(const Subject& subject, const Judgement& judgement);
void name_kernel(Finding& finding, std::string_view symbol);

}  // namespace gpushim::image
