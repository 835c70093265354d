// A library that one wheel has overwritten or deleted under another, as nvidia-nccl-cu12 and -cu13 do.
#pragma once

#include "model/findings/finding.h"
#include "packages/wheels.h"

namespace gpushim::rules {

struct Overwrite {
  std::string path;
  sys::Wheel present;  // whose file is there
  sys::Wheel lost;     // whose file should be

  // "A 1.0 has overwritten the libx.so of B 2.0"
  [[nodiscard]] std::string event() const;
  [[nodiscard]] std::string help() const;
  [[nodiscard]] Fields details() const;
};

// For a `library` that has failed `user`, which may be empty. Sharing a path is often harmless, so this needs a sign
// that the lost file would have served: it is from the user's own wheel, or one that this requires, or a newer one.
std::optional<Overwrite> overwrite_behind(const std::string& library, const std::string& user);

struct DeletedFile {
  std::string path;
  sys::Wheel wheel;

  [[nodiscard]] std::string help() const;
};

// A file of that name which a wheel in `site` lists, and which is gone.
std::optional<DeletedFile> find_deleted(const std::string& site, std::string_view name);

bool is_newer(const sys::Wheel& wheel, const sys::Wheel& other);
// Commands for the tool that installed it.
std::string reinstall_command(const sys::Wheel& wheel);
std::string uninstall_command(const sys::Wheel& wheel);

// As one word of a shell command.
std::string shell_word(std::string_view text);

}  // namespace gpushim::rules
