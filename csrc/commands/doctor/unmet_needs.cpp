// A package that links a CUDA library which it will not get.
//
// Healthy packages are full of files that cannot load: a plug-in for TensorRT, or one library for each CUDA release. So
// only a package's main GPU library is judged, which is the largest that links CUDA, and any of its variants may serve.
// A library that the loader cannot find may be no fault either: many packages load it by path from NVIDIA's wheels.

#include <algorithm>
#include <set>

#include "base/text.h"
#include "commands/doctor/installed.h"
#include "commands/load/libraries.h"
#include "explain/libraries/overwritten.h"
#include "model/images/builder.h"
#include "model/nvidia_libraries.h"

namespace gpushim::commands {
namespace {

// Libraries in deeper directories are plug-ins and tools.
constexpr int max_main_depth = 3;
// A file that is so many times smaller than the package's largest is an accessory, such as Arrow's libarrow_cuda.
constexpr size_t accessory_ratio = 10;

bool is_toolkit_library(std::string_view name) { return nvidia_soname(name).has(NvidiaLibrary::toolkit); }

Paths cuda_needs(const InstalledLibrary& library) {
  Paths names = library.needed;
  std::erase_if(names, [](const std::string& name) {
    return !nvidia_soname(name).has(NvidiaLibrary::toolkit | NvidiaLibrary::add_on);
  });
  return names;
}

const InstalledLibrary* main_library(const InstalledPackage& package) {
  const InstalledLibrary* main = nullptr;
  const auto rank = [](const InstalledLibrary& library) {
    return std::pair(std::ranges::any_of(library.needed, is_toolkit_library), library.size);
  };
  size_t largest = 0;
  for (const InstalledLibrary& library : package.libraries) {
    largest = std::max(largest, library.size);
    if (std::ranges::count(library.relative, '/') > max_main_depth || cuda_needs(library).empty()) continue;
    if (main == nullptr || rank(library) > rank(*main)) main = &library;
  }
  if (main == nullptr || main->size == largest) return main;
  const bool counts = rank(*main).first && (is_named_for_gpu(package.name) || main->size * accessory_ratio >= largest);
  return counts ? main : nullptr;
}

bool links_torch(const InstalledPackage& package) {
  return std::ranges::any_of(package.libraries, [](const InstalledLibrary& library) {
    return std::ranges::any_of(library.needed, rules::is_torch_library);
  });
}

// A wheel that holds only libraries for other packages to link. Those packages load its dependencies.
bool holds_bare_libraries(const InstalledPackage& package) {
  return std::ranges::all_of(package.libraries, [](const InstalledLibrary& library) {
    return (contains(library.relative, "/lib/") || contains(library.relative, "/lib64/")) &&
           !is_python_extension(library.path);
  });
}

// A sign that it, or a package that it uses, loads libraries from other packages by path.
bool reaches_into_packages(const InstalledPackage& package) {
  if (holds_bare_libraries(package) || links_torch(package)) return true;
  const Wheel wheel = package.wheel.value_or(Wheel());
  for (const auto& requirement : wheel.requirements) {
    const bool holds_code = !requirement.name.starts_with("nvidia-") && requirement.name != "cuda-toolkit";
    if (holds_code && (requirement.name == "torch" || is_named_for_gpu(requirement.name))) return true;
  }
  return package.loads_from_python({""}) || package.imports_torch();
}

class Needs {
 public:
  Needs(const Installed& installed, const InstalledPackage& package, const Paths& off_path)
      : installed_(installed), package_(package), off_path_(off_path) {}

  [[nodiscard]] std::optional<Finding> check(const InstalledLibrary& main) const {
    const InstalledLibrary* nearest = nullptr;
    Paths fewest;
    for (const InstalledLibrary& variant : package_.libraries) {
      if (without_digits(variant.relative) != without_digits(main.relative)) continue;
      Paths unmet = cuda_needs(variant);
      std::erase_if(unmet, [&](const std::string& name) { return is_met(name, variant.path); });
      if (unmet.empty()) return std::nullopt;
      if (nearest == nullptr || unmet.size() <= fewest.size()) std::tie(nearest, fewest) = std::pair(&variant, unmet);
    }
    const Severity severity = may_be_harmless(*nearest, fewest) ? Severity::note : Severity::warning;
    Finding finding = installed_.explain_missing(nearest->path, fewest[0], severity);
    set_field(finding.details, {"needs", fewest});
    if (const std::string wheel = absent_requirement(fewest[0]);
        !wheel.empty() && rules::damaged_wheel(finding).empty() && finding.detail("where").empty()) {
      finding.help = cat("install ", wheel, ", which ", package_.wheel->label(), " requires");
    }
    return finding;
  }

 private:
  // The wheel of NVIDIA's that would hold the library, if the package requires it and it is not installed.
  [[nodiscard]] std::string absent_requirement(std::string_view library) const {
    if (!package_.wheel) return {};
    const NvidiaLibrary row = nvidia_soname(library);
    const std::string word = row.wheel[0] != '\0' ? row.wheel : lower(split(row.stem, "_*")[0]);
    for (const auto& [name, is_pinned, is_extra] : package_.wheel->requirements) {
      if (is_extra || !name.starts_with("nvidia-") || !contains(name, word)) continue;
      if (std::ranges::count(installed_.wheels, name, &Wheel::normal_name) == 0) return name;
    }
    return {};
  }

  [[nodiscard]] bool is_met(const std::string& name, const std::string& user) const {
    if (std::ranges::count(off_path_, name) == 0 || package_.has_on_run_path(name)) return true;
    const std::string copy = installed_.copy_of(name, user);
    if (copy.empty()) return false;
    if (installed_.is_in_a_package(copy)) return reaches_into_packages(package_);
    return package_.loads_from_python({"pathfinder", "cuda_home", "cuda_path", "/usr/local/cuda", "conda_prefix"});
  }

  [[nodiscard]] bool may_be_harmless(const InstalledLibrary& library, const Paths& unmet) const {
    // It works in every program that imports PyTorch first.
    const auto comes_with_torch = [&](const std::string& name) { return !installed_.by_torch.file_of(name).empty(); };
    if (std::ranges::all_of(unmet, comes_with_torch)) return true;
    if (installed_.has_gpu || is_named_for_gpu(package_.name)) return false;
    // Without a GPU, a package may well be here for its CPU backend.
    return is_named_for_gpu(library.relative) ||
           (!installed_.python.torch.empty() && installed_.python.torch_cuda.empty());
  }

  const Installed& installed_;
  const InstalledPackage& package_;
  const Paths& off_path_;
};

}  // namespace

std::vector<Finding> find_unmet_needs(const Installed& installed) {
  std::vector<std::pair<const InstalledPackage*, const InstalledLibrary*>> mains;
  std::set<std::string> names;
  for (const InstalledPackage& package : installed.packages) {
    const InstalledLibrary* main = main_library(package);
    if (main == nullptr || main->relative.starts_with("torch/")) continue;  // PyTorch's real import is tried instead
    mains.emplace_back(&package, main);
    for (const InstalledLibrary& library : package.libraries) {
      for (const std::string& name : cuda_needs(library)) {
        if (!package.has_on_run_path(name)) names.insert(name);
      }
    }
  }
  const Paths off_path = names.empty() ? Paths() : installed.unreachable("", {names.begin(), names.end()});
  std::vector<Finding> findings;
  for (const auto& [package, main] : mains) {
    if (auto finding = Needs(installed, *package, off_path).check(*main)) findings.push_back(std::move(*finding));
  }
  return findings;
}

}  // namespace gpushim::commands
