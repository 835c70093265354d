// Packages that would split the C++ runtime, if they were imported in an unlucky order.

#include <algorithm>

#include "commands/doctor/installed.h"
#include "commands/heal/advice.h"
#include "formats/elf/startup.h"
#include "model/cxx_runtime.h"

namespace gpushim::commands {
namespace {

bool links_libstdcxx(const InstalledLibrary& library) {
  return std::ranges::count(library.needed, cxx_runtime::shared_name) != 0;
}

std::string first_unwinder(const Trace& needs) {
  return first_of(needs.files(),
                  [](const std::string& path) { return sys::LibraryFile(path).defines(cxx_runtime::resume); });
}

}  // namespace

std::vector<Finding> find_split_cxx_runtimes(Context& context, const Installed& installed) {
  std::vector<Finding> findings;
  const auto uses_libstdcxx = [](const InstalledPackage& package) {
    return std::ranges::any_of(package.libraries, links_libstdcxx);
  };
  if (std::ranges::none_of(installed.packages, uses_libstdcxx)) return findings;
  // What Python has from its start, preloads included, comes first for every package.
  const auto at_start = [&] {
    const std::string python = sys::real_path(installed.python.executable);
    // The loader would run a static Python, which can load no package's library anyway.
    const bool is_dynamic = !elf::read_startup(sys::MappedFile(python).bytes()).interpreter.empty();
    return is_dynamic ? whole_trace(context, python) : Trace();
  };
  const auto judge = [&](const InstalledLibrary& library) -> std::optional<Finding> {
    if (links_libstdcxx(library)) {
      const auto is_libunwind = [](const std::string& name) { return name.starts_with("libunwind"); };
      if (std::ranges::none_of(library.needed, is_libunwind)) return std::nullopt;
      const std::string unwinder = first_unwinder(whole_trace(context, library.path));
      if (unwinder.empty() || cxx_runtime::is_gccs_unwinder(unwinder) || !first_unwinder(at_start()).empty())
        return std::nullopt;
      return cxx_runtime::second_unwinder(unwinder, library.path, Severity::warning);
    }
    const bool is_copy =
        library.size >= cxx_runtime::min_size_of_copy && sys::LibraryFile(library.path).exports_libstdcxx();
    if (!is_copy || !at_start().file_of(cxx_runtime::shared_name).empty() ||
        !whole_trace(context, library.path).file_of(cxx_runtime::shared_name).empty())
      return std::nullopt;
    return cxx_runtime::exported_copy(library.path, std::string(cxx_runtime::shared_name), Severity::warning);
  };
  for (const InstalledPackage& package : installed.packages) {
    for (const InstalledLibrary& library : package.libraries) {
      auto finding = judge(library);
      if (!finding) continue;
      set_field(finding->details, {"package", sys::owning_package(finding->detail("file"))});
      heal::add_advice(context, {installed.python.executable, true, {}}, *finding);
      findings.push_back(std::move(*finding));
      break;
    }
  }
  return findings;
}

}  // namespace gpushim::commands
