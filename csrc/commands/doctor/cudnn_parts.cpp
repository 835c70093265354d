// cuDNN's code is in its parts, such as libcudnn_cnn. libcudnn opens each at its first use, and aborts if it is
// missing. So a wheel that bundles libcudnn alone can be imported, and fails in its first convolution.

#include <algorithm>
#include <set>

#include "base/text.h"
#include "commands/doctor/installed.h"
#include "explain/libraries/overwritten.h"
#include "model/nvidia_libraries.h"

namespace gpushim::commands {
namespace {

// PyTorch's DT_RPATH also applies to the dlopen() calls of the libraries that it loads.
bool is_reached_through_torch(const Installed& installed, const std::string& cudnn, const std::string& part) {
  if (installed.by_torch.file_of(file_name(cudnn)) != cudnn) return false;
  const InstalledPackage torch{
      .run_directories = sys::LibraryFile(installed.python.torch + "/lib/libtorch_cuda.so").run_directories()};
  return torch.has_on_run_path(part) || !installed.by_torch.file_of(part).empty();
}

std::optional<Finding> check_cudnn(const Installed& installed, const InstalledPackage& package,
                                   const std::string& cudnn) {
  const Paths opened = parts_opened_by(cudnn);
  Paths lost = installed.unreachable(cudnn, opened);
  Paths found;
  std::ranges::set_difference(opened, lost, std::back_inserter(found));
  const bool is_whole = is_jit_edition(found);
  std::erase_if(lost, [&](const std::string& part) {
    const std::string beside = cat(directory_name(cudnn), '/', part);
    // Slim images leave out the other parts on purpose.
    const bool is_essential = nvidia_soname(part).has(NvidiaLibrary::essential) && !is_whole;
    const bool matters = is_essential || installed.listed.contains(beside) || sys::exists(beside);
    return !matters || package.has_on_run_path(part) || is_reached_through_torch(installed, cudnn, part);
  });
  if (lost.empty()) return std::nullopt;
  const std::string copied =
      first_of(lost, [&](const std::string& part) { return !installed.copy_of(part, cudnn).empty(); });
  const bool has_copy = !copied.empty();
  if (has_copy && package.loads_from_python({"cudnn"})) return std::nullopt;

  const std::string& part = has_copy ? copied : lost[0];
  // Such wheels are used on CPUs too. An installed copy of the part shows that this one is meant for a GPU.
  const bool is_for_gpu = installed.has_gpu || has_copy || is_named_for_gpu(package.name);
  Finding finding = installed.explain_missing(cudnn, part, is_for_gpu ? Severity::warning : Severity::note);
  finding.summary += "; cuDNN fails when it first uses that part";
  set_field(finding.details, {"needs", lost});
  if (!has_copy && rules::damaged_wheel(finding).empty()) {
    finding.help =
        cat("install the whole of cuDNN ", major_version_of(part), ", and add its directory to LD_LIBRARY_PATH");
  }
  return finding;
}

}  // namespace

Paths parts_opened_by(const std::string& cudnn) {
  if (!is_main_cudnn(cudnn)) return {};
  constexpr Bytes start = "libcudnn_";
  const std::string ending = cat(".so.", major_version_of(cudnn));
  const std::string home(directory_name(cudnn));
  std::set<std::string> parts;
  for (const std::string& opener : {cudnn, cat(home, "/libcudnn_graph", ending)}) {
    const sys::LibraryFile file(opener);
    const elf::File& elf = file.linkage().file();
    const auto* constants = elf.find(".rodata");
    const Bytes text = constants != nullptr ? elf.contents(*constants).value_or(Bytes()) : file.bytes();
    for (size_t at = text.find(start); at != Bytes::npos; at = text.find(start, at + 1)) {
      const size_t end = text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_", at);
      if (end != Bytes::npos && text.substr(end).starts_with(".so"))
        parts.insert(cat(text.substr(at, end - at), ending));
    }
  }
  for (const std::string& name : sys::list_directory(home)) {
    if (name.starts_with(start) && name.ends_with(ending)) parts.insert(name);
  }
  return {parts.begin(), parts.end()};
}

std::vector<Finding> find_lost_cudnn_parts(const Installed& installed, const Paths& chosen) {
  std::vector<Finding> findings;
  std::set<std::string> seen;
  const auto check = [&](const InstalledPackage& package, const std::string& path) {
    if (!is_main_cudnn(path) || !seen.insert(sys::real_path(path)).second) return;
    if (auto finding = check_cudnn(installed, package, path)) findings.push_back(std::move(*finding));
  };
  for (const InstalledPackage& package : installed.packages) {
    for (const InstalledLibrary& library : package.libraries) check(package, library.path);
  }
  for (const std::string& path : chosen) check({}, path);
  return findings;
}

}  // namespace gpushim::commands
