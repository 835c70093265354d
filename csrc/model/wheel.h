// An installed Python package. Installers let two of them list one path: the later install overwrites the file, and
// uninstalling either deletes it.
#pragma once

#include <string>
#include <vector>

#include "base/text.h"

namespace gpushim {

// In lower case and with dashes, as pip compares names.
inline std::string normal_package_name(std::string_view name) { return join(split(lower(name), "-_."), "-"); }

struct Wheel {
  struct Requirement {
    std::string name;  // normalised
    bool is_pinned;    // to one version
    bool is_extra;     // wanted only on request
  };

  std::string info;  // its .dist-info directory
  std::string name;  // as that directory spells it
  std::string version;
  std::string installer = {};  // "pip", "uv" or "conda"; empty when it is not recorded
  std::vector<Requirement> requirements = {};

  [[nodiscard]] std::string label() const { return name + ' ' + version; }
  [[nodiscard]] std::string normal_name() const { return normal_package_name(name); }
  // Null unless it requires `other`, extras aside.
  [[nodiscard]] const Requirement* requirement_on(const Wheel& other) const {
    const std::string wanted = other.normal_name();
    for (const Requirement& requirement : requirements) {
      if (requirement.name == wanted && !requirement.is_extra) return &requirement;
    }
    return nullptr;
  }
  bool operator==(const Wheel& other) const { return info == other.info; }
};

struct SharedFile {
  Wheel present;                 // whose file is there
  std::vector<Wheel> displaced;  // those that have another file for this path; never empty
};

struct DeletedFile {
  std::string path;
  Wheel wheel;
};

}  // namespace gpushim
