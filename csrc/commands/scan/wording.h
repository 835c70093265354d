// Troubles as findings.
#pragma once

#include "commands/scan/package.h"

namespace gpushim::scan {

// For one file on one GPU.
Finding finding_for(const Trouble& trouble, const commands::ScanRequest& request);

// One finding for each cause among a package's troubles, whatever the GPUs and files. It is about one of the files, and
// its detail "also" names the others.
void digest_of(std::span<const Trouble> troubles, std::span<const Part> parts, const commands::ScanRequest& request,
               const std::function<void(Finding)>& take);
// The same for findings that are about no GPU.
std::vector<Finding> digest_of(const std::vector<Finding>& findings);
// NVIDIA's packages are installed as a set, so those with the same error and fix share one finding. Its detail
// "likewise" lists the other packages.
std::vector<Finding> merge_nvidias_packages(std::vector<Finding> digest);

}  // namespace gpushim::scan
