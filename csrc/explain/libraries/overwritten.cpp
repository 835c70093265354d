#include "explain/libraries/overwritten.h"

#include <cstring>

#include "explain/libraries/cuda_major.h"
#include "model/nvidia_libraries.h"

namespace gpushim::rules {
namespace {

// Among the Python packages, or where the loader looks for what `near` needs.
bool has_cuda(const Disk& disk, const std::string& major, const std::string& near) {
  Paths names;
  for (const std::string_view stem : nvidia_stems_with(NvidiaLibrary::numbered_as_cuda))
    names.push_back(cat("lib", stem, ".so.", major));
  return std::ranges::any_of(disk.find_copies(names, near), [&](const std::string& copy) {
    return !disk.site_of(copy).empty() || disk.library(near).searches(disk.home_of(copy)) ||
           !disk.route_to(copy, {}).variable.empty();
  });
}

}  // namespace

std::string Overwrite::event() const {
  return cat(present.label(), " has overwritten the ", file_name(path), " of ", lost.label());
}

std::string Overwrite::help() const { return cat("run `", reinstall_command(lost), '`'); }

Fields Overwrite::details() const {
  return {{"why", "both packages install this path, and the later install wins"},
          {"winner", path},
          {"overwritten_by", present.label()},
          {"overwritten", lost.label()}};
}

std::optional<Overwrite> overwrite_behind(const Disk& disk, const std::string& library, const std::string& user) {
  const auto shared = disk.as_shared_file(library);
  if (!shared) return std::nullopt;
  std::vector<Wheel> users;
  if (!user.empty()) {
    const auto own = user == library ? std::nullopt : disk.as_shared_file(user);
    users = own ? std::vector{own->present} : disk.wheels_listing(user);
  }
  const auto is_wanted = [&](const Wheel& wheel) {
    return std::ranges::any_of(
        users, [&](const Wheel& each) { return each == wheel || each.requirement_on(wheel) != nullptr; });
  };
  const bool present_is_wanted = is_wanted(shared->present);
  std::optional<Overwrite> found;
  for (const Wheel& lost : shared->displaced) {
    const bool lost_is_wanted = is_wanted(lost);
    if (lost_is_wanted && !present_is_wanted) return Overwrite{library, shared->present, lost};
    if (lost_is_wanted == present_is_wanted && is_newer(lost, found ? found->lost : shared->present)) {
      found = Overwrite{library, shared->present, lost};
    }
  }
  return found;
}

std::optional<Overwrite> overwrite_for_other_cuda(const Disk& disk, const std::string& library,
                                                  std::string_view missing) {
  const auto shared = nvidia_soname(missing).has(NvidiaLibrary::toolkit) ? disk.as_shared_file(library) : std::nullopt;
  if (!shared) return std::nullopt;
  std::string needed = cuda_major_of(shared->present);
  if (nvidia_soname(missing).has(NvidiaLibrary::numbered_as_cuda)) needed = major_version_of(missing);
  if (needed.empty() || has_cuda(disk, needed, library)) return std::nullopt;
  for (const Wheel& lost : shared->displaced) {
    const std::string major = cuda_major_of(lost);
    if (!major.empty() && has_cuda(disk, major, library)) return Overwrite{library, shared->present, lost};
  }
  return std::nullopt;
}

bool is_newer(const Wheel& wheel, const Wheel& other) {
  return strverscmp(wheel.version.c_str(), other.version.c_str()) > 0;
}

std::string reinstall_command(const Wheel& wheel) {
  // Without --no-deps, its dependencies would be upgraded too.
  return cat(wheel.installer == "uv" ? "uv pip install --reinstall" : "pip install --force-reinstall", " --no-deps ",
             shell_word(cat(wheel.normal_name(), "==", wheel.version)));
}

std::string uninstall_command(const Wheel& wheel) {
  return cat(wheel.installer == "uv" ? "uv pip uninstall " : "pip uninstall -y ", shell_word(wheel.normal_name()));
}

std::string shell_word(std::string_view text) {
  const bool is_plain = lower(text).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-+=.,:/@") == text.npos;
  return is_plain ? std::string(text) : cat('\'', replace_all(text, "'", "'\\''"), '\'');
}

}  // namespace gpushim::rules
