// The words for code that does not suit a GPU, shared by the live guards and the scanner.
#pragma once

#include <optional>
#include <string>

#include "findings/finding.h"
#include "image/verdict.h"

namespace gpushim::image {

struct Misfit {
  std::string file;
  std::optional<std::string> package;  // "name version"
  std::string gpu;                     // as a user knows it: "GPU 0 (NVIDIA H100, sm_90)"
  Target target;
  std::vector<Entry> entries;
  Fit fit;  // wrong_arch, ptx_too_new or jit_disabled
};

// The code under which a fit is reported.
Code code_for(Fit fit);
// Its cause is the file and the GPU's architecture, so a library is one finding however many of its images fail.
Finding explain(const Misfit& misfit, Severity severity);
std::string cause_of(const std::string& file, const Target& target);

}  // namespace gpushim::image
