// One file's verdict for one GPU, with the finding that explains it.
#pragma once

#include "image/advice.h"
#include "scan/contents.h"

namespace gpushim::scan {

struct Assessment {
  image::Verdict verdict;
  std::optional<Finding> finding;  // none for `native`, nor for a damaged file
};

// Nothing when the file has no device code.
std::optional<Assessment> assess(const Contents& contents, const image::Subject& subject);

}  // namespace gpushim::scan
