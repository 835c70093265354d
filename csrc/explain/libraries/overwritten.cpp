#include "explain/libraries/overwritten.h"

#include <algorithm>
#include <cstring>

#include "base/files.h"
#include "base/text.h"

namespace gpushim::rules {

std::string Overwrite::event() const {
  return cat(present.label(), " has overwritten the ", file_name(path), " of ", lost.label());
}

std::string Overwrite::help() const { return cat("run `", reinstall_command(lost), '`'); }

Fields Overwrite::details() const {
  return {{"won", cat(path, " (", present.label(), ')')},
          {"lost", cat("the file of ", lost.label())},
          {"why", "both packages install this path, and the later install wins"},
          {"winner", path},
          {"overwritten_by", present.label()},
          {"overwritten", lost.label()}};
}

std::optional<Overwrite> overwrite_behind(const std::string& library, const std::string& user) {
  const auto shared = sys::settle_claims(library, sys::claims_on(library));
  if (!shared) return std::nullopt;
  sys::Claims users = user.empty() ? sys::Claims() : sys::claims_on(user);
  if (const auto own = user == library ? std::nullopt : sys::settle_claims(user, users)) {
    std::erase_if(users, [&](const sys::Claim& claim) { return claim.wheel != own->present; });
  }
  const auto is_wanted = [&](const sys::Wheel& wheel) {
    return std::ranges::any_of(
        users, [&](const sys::Claim& claim) { return claim.wheel == wheel || claim.wheel.requirement_on(wheel); });
  };
  const bool present_is_wanted = is_wanted(shared->present);
  std::optional<Overwrite> found;
  for (const sys::Wheel& lost : shared->displaced) {
    const bool lost_is_wanted = is_wanted(lost);
    if (lost_is_wanted && !present_is_wanted) return Overwrite{library, shared->present, lost};
    if (lost_is_wanted == present_is_wanted && is_newer(lost, found ? found->lost : shared->present)) {
      found = Overwrite{library, shared->present, lost};
    }
  }
  return found;
}

std::string DeletedFile::help() const { return cat("run `", reinstall_command(wheel), '`'); }

std::optional<DeletedFile> find_deleted(const std::string& site, std::string_view name) {
  // `pip install --target` leaves wrong paths for the files that belong outside the site.
  const auto is_it = [&](std::string_view listed) { return file_name(listed) == name && !listed.starts_with("../"); };
  for (const auto& [path, claims] : sys::claims_in(site, is_it)) {
    if (!sys::exists(path)) return DeletedFile{path, claims[0].wheel};
  }
  return std::nullopt;
}

bool is_newer(const sys::Wheel& wheel, const sys::Wheel& other) {
  return strverscmp(wheel.version.c_str(), other.version.c_str()) > 0;
}

std::string reinstall_command(const sys::Wheel& wheel) {
  // Without --no-deps, its dependencies would be upgraded too.
  return cat(wheel.installer() == "uv" ? "uv pip install --reinstall" : "pip install --force-reinstall", " --no-deps ",
             shell_word(cat(wheel.normal_name(), "==", wheel.version)));
}

std::string uninstall_command(const sys::Wheel& wheel) {
  return cat(wheel.installer() == "uv" ? "uv pip uninstall " : "pip uninstall -y ", shell_word(wheel.normal_name()));
}

std::string shell_word(std::string_view text) {
  const bool is_plain = lower(text).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-+=.,:/@") == text.npos;
  return is_plain ? std::string(text) : cat('\'', replace_all(text, "'", "'\\''"), '\'');
}

}  // namespace gpushim::rules
