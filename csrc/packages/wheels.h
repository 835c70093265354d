// What the wheels in a directory of Python packages (a "site") say of themselves.
//
// Each has a NAME-VERSION.dist-info directory, whose RECORD lists its files with their hashes and sizes. Installers let
// two wheels list one path. The later install overwrites the file, and uninstalling either wheel deletes it.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace gpushim::sys {

struct Wheel {
  struct Requirement {
    std::string name;  // normalised
    bool is_pinned;    // to one version
    bool is_extra;     // wanted only on request
  };

  std::string info;  // its .dist-info directory
  std::string name;  // as that directory spells it
  std::string version;

  [[nodiscard]] std::string label() const { return name + ' ' + version; }
  // In lower case and with dashes, as requirements are compared.
  [[nodiscard]] std::string normal_name() const;
  // "pip", "uv" or "conda"; empty when it is not recorded.
  [[nodiscard]] std::string installer() const;
  [[nodiscard]] std::vector<Requirement> requirements() const;
  // What it requires of `other`, extras aside.
  [[nodiscard]] std::optional<Requirement> requirement_on(const Wheel& other) const;
  bool operator==(const Wheel&) const = default;
};

std::vector<Wheel> wheels_in(const std::string& site);

// Removes the first row from the text of a RECORD.
struct RecordRow {
  std::string_view path;
  std::string_view rest;  // "sha256=HASH,SIZE"; either may be empty
};
RecordRow take_record_row(std::string_view& record);

// One wheel's word on what a file holds.
struct Claim {
  Wheel wheel;
  std::string hash;  // empty unless it is a SHA-256
  std::string size;
};
using Claims = std::vector<Claim>;

// By full path, for the paths that are `wanted` as RECORD writes them. It reads every RECORD in the site.
std::map<std::string, Claims> claims_in(const std::string& site, const std::function<bool(std::string_view)>& wanted);
Claims claims_on(const std::string& path);

struct SharedFile {
  std::string path;
  Wheel present;                 // whose file is there
  std::vector<Wheel> displaced;  // those that have another file for this path; never empty
};

// Nothing when the claims agree, or the file is none of theirs.
std::optional<SharedFile> settle_claims(const std::string& path, const Claims& claims);

}  // namespace gpushim::sys
