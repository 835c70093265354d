// libcudnn is only a front. It opens its parts by name at their first use, and aborts the process if one is not found.
// A wheel that bundles the front alone, under a name of its own, imports well and fails in its first convolution.

#include <algorithm>
#include <set>

#include "base/text.h"
#include "commands/doctor/installed.h"
#include "model/nvidia_libraries.h"
#include "packages/library_file.h"

namespace gpushim::commands {
namespace {

// NVIDIA's "JIT" edition, which by design has only the parts that compile kernels at run time.
bool is_jit_edition(const Paths& opened, const Paths& lost) {
  Paths found;
  std::ranges::set_difference(opened, lost, std::back_inserter(found));
  return found.size() >= 2 && std::ranges::all_of(found, [](const std::string& part) {
           return nvidia_soname(part).has(NvidiaLibrary::in_jit_edition);
         });
}

// PyTorch's DT_RPATH also serves what the libraries that it loads go on to open.
bool is_reached_through_torch(const Installed& installed, const std::string& front, const std::string& part) {
  if (installed.by_torch.file_of(file_name(front)) != front) return false;
  const InstalledPackage torch{
      .run_directories = sys::LibraryFile(installed.python.torch + "/lib/libtorch_cuda.so").run_directories()};
  return torch.has_on_run_path(part) || !installed.by_torch.file_of(part).empty();
}

std::optional<Finding> check_front(const Installed& installed, const InstalledPackage& package,
                                   const std::string& front) {
  const Paths opened = parts_opened_by(front);
  Paths lost = installed.unreachable(front, opened);
  const bool is_whole = is_jit_edition(opened, lost);
  std::erase_if(lost, [&](const std::string& part) {
    const std::string beside = cat(directory_name(front), '/', part);
    // Slim images leave out the other parts on purpose.
    const bool is_essential = nvidia_soname(part).has(NvidiaLibrary::essential) && !is_whole;
    const bool matters = is_essential || installed.listed.contains(beside) || sys::exists(beside);
    return !matters || package.has_on_run_path(part) || is_reached_through_torch(installed, front, part);
  });
  if (lost.empty()) return std::nullopt;
  const auto copied =
      std::ranges::find_if(lost, [&](const std::string& part) { return !installed.copy_of(part, front).empty(); });
  const bool has_copy = copied != lost.end();
  if (has_copy && package.loads_by_hand({"cudnn"})) return std::nullopt;

  const std::string& part = has_copy ? *copied : lost[0];
  Finding finding = installed.explain_missing(front, part);
  finding.summary += "; cuDNN fails when it first uses that part";
  set_field(finding.details, {"needs", lost});
  if (!has_copy && finding.detail("why").empty()) {
    finding.help =
        cat("install the whole of cuDNN ", major_version_of(part), ", and add its directory to LD_LIBRARY_PATH");
  }
  // Such wheels are used on CPUs too. A copy shows that somebody meant this one for a GPU.
  if (!installed.has_gpu && !has_copy && !is_named_for_gpu(package.name)) finding.severity = Severity::note;
  return finding;
}

}  // namespace

Paths parts_opened_by(const std::string& front) {
  if (!is_main_cudnn(front)) return {};
  constexpr Bytes start = "libcudnn_";
  const std::string ending = cat(".so.", major_version_of(front));
  const std::string home(directory_name(front));
  std::set<std::string> parts;
  for (const std::string& opener : {front, cat(home, "/libcudnn_graph", ending)}) {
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
    if (auto finding = check_front(installed, package, path)) findings.push_back(std::move(*finding));
  };
  for (const InstalledPackage& package : installed.packages) {
    for (const InstalledLibrary& library : package.libraries) check(package, library.path);
  }
  for (const std::string& path : chosen) check({}, path);
  return findings;
}

}  // namespace gpushim::commands
