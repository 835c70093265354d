// The rule for mixed-libraries. It is given what a job has loaded, or what the loader would choose for `doctor`.
#pragma once

#include "model/disk.h"
#include "model/findings/finding.h"

namespace gpushim::rules {

// `files` are the libraries of one process, in any order. A missing function fails a load with RTLD_NOW, so its finding
// has the severity `if_unloadable`, and a `symbol`. The others are warnings.
std::vector<Finding> find_mixed_libraries(const Disk& disk, const Paths& files, Severity if_unloadable);

// A whole cuDNN or cuBLAS that LD_LIBRARY_PATH or LD_PRELOAD has put in place of a newer one, which a loaded library
// has on its run path. Many jobs work all the same, so it is a warning. A family with a finding from the rule above
// gets none here.
std::vector<Finding> find_older_families(const Disk& disk, std::span<const std::string> loaded);

bool are_one_build(const Disk& disk, const std::string& first, const std::string& second);
// Such as libcudnn_ops.so.9, for each part in the directory of that member of the family.
Paths cudnn_parts_beside(const Disk& disk, const std::string& member);

}  // namespace gpushim::rules
