// Reads the wheels in a directory of Python packages (a "site"). Each has a NAME-VERSION.dist-info directory, whose
// RECORD lists its files with their hashes and sizes.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "model/wheel.h"

namespace gpushim::sys {

std::vector<Wheel> wheels_in(const std::string& site);

// Removes the first row from the text of a RECORD.
struct RecordRow {
  std::string_view path;
  std::string_view rest;  // "sha256=HASH,SIZE"; either may be empty
};
RecordRow take_record_row(std::string_view& record);

// What one wheel's RECORD says that a file holds.
struct Claim {
  Wheel wheel;
  std::string hash;  // empty unless it is a SHA-256
  std::string size;
};
using Claims = std::vector<Claim>;

// By full path, for the paths that are `wanted` as RECORD writes them. It reads every RECORD in the site.
std::map<std::string, Claims> claims_in(const std::string& site, const std::function<bool(std::string_view)>& wanted);
Claims claims_on(const std::string& path);

// Whose file is at `path`. Nothing when the claims agree, or the file matches none of them.
std::optional<SharedFile> settle_claims(const std::string& path, const Claims& claims);

}  // namespace gpushim::sys
