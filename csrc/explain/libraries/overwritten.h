// A library that one wheel has overwritten or deleted under another, as nvidia-nccl-cu12 and -cu13 do.
#pragma once

#include "model/disk.h"
#include "model/findings/finding.h"

namespace gpushim::rules {

struct Overwrite {
  std::string path;
  Wheel present;  // whose file is there
  Wheel lost;     // whose file should be

  // "A 1.0 has overwritten the libx.so of B 2.0"
  [[nodiscard]] std::string event() const;
  [[nodiscard]] std::string help() const;
  [[nodiscard]] Fields details() const;
};

// Whether an overwrite explains why `library` has failed `user`, which may be empty. Overwrites are often harmless, so
// the lost file must be from the user's own wheel, or from one that this requires, or from a newer one.
std::optional<Overwrite> overwrite_behind(const Disk& disk, const std::string& library, const std::string& user);

// Whether `library` needs the `missing` one because it is the build for one CUDA release that has overwritten the build
// for the release that is installed.
std::optional<Overwrite> overwrite_for_other_cuda(const Disk& disk, const std::string& library,
                                                  std::string_view missing);

// The wheel whose file a finding says was overwritten or deleted, or empty.
inline std::string damaged_wheel(const Finding& finding) {
  return finding.detail("overwritten") + finding.detail("deleted_from");
}

bool is_newer(const Wheel& wheel, const Wheel& other);
// Commands for the tool that installed it.
std::string reinstall_command(const Wheel& wheel);
std::string uninstall_command(const Wheel& wheel);

// As one word of a shell command.
std::string shell_word(std::string_view text);

}  // namespace gpushim::rules
