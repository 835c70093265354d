#include "explain/libraries/cuda_major.h"

#include "base/pattern.h"
#include "model/nvidia_libraries.h"

namespace gpushim::rules {

std::string cuda_major_of(const Wheel& wheel) {
  static const Pattern tag("[-+]cu(da)?(1[0-9])");
  const std::string label = cat(wheel.normal_name(), ' ', wheel.version);
  const auto found = tag.find(label);
  return found ? std::string((*found)[2]) : "";
}

Paths cuda_majors_of(const Disk& disk, const std::string& file) {
  const Names& needed = disk.library(file).needed;
  Paths names(needed.begin(), needed.end());
  names.push_back(file);
  if (Paths majors = cuda_majors_among(names); !majors.empty()) return majors;

  // From CUDA 13 on, most of NVIDIA's wheels share one directory, and have no release in their names.
  if (const auto found = Pattern("/nvidia/cu(1[0-9])/").find(file)) return {std::string((*found)[1])};
  // Conda holds a whole prefix to one release through this package.
  for (const std::string& name : disk.names_in(cat(directory_name(disk.home_of(file)), "/conda-meta"))) {
    if (const auto found = Pattern("^cuda-version-([0-9]+)").find(name)) return {std::string((*found)[1])};
  }
  if (disk.site_of(file).empty()) {
    // A toolkit keeps its libraries in one directory.
    if (!nvidia_soname(file).has(NvidiaLibrary::toolkit)) return {};
    const Paths majors = cuda_majors_among(disk.names_in(disk.home_of(file)));
    return majors.size() == 1 ? majors : Paths();
  }
  const std::string package = disk.package_of(file).value_or("");
  const size_t space = package.rfind(' ');
  const std::string major = cuda_major_of({"", package.substr(0, space), package.substr(space + 1)});
  return major.empty() ? Paths() : Paths{major};
}

Paths cuda_majors_among(const Paths& files) {
  Paths majors;
  for (const std::string& file : files) {
    if (nvidia_library(file).has(NvidiaLibrary::numbered_as_cuda) && !major_version_of(file).empty())
      add_once(majors, std::string(major_version_of(file)));
  }
  return majors;
}

}  // namespace gpushim::rules
