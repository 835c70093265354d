#include "commands/load/libraries.h"

#include <stdexcept>

#include "base/environment.h"
#include "base/text.h"
#include "commands/children/child.h"
#include "commands/heal/advice.h"
#include "explain/libraries/causes.h"
#include "packages/real_disk.h"

namespace gpushim::commands {
namespace {

// Drops the text that a framework has put before the path.
std::string file_in(std::string words) {
  if (const size_t start = words.find(" /"); start != words.npos && !sys::exists(words)) words.erase(0, start + 1);
  return contains(words, "/") ? sys::tidy(words) : words;
}

}  // namespace

std::string Trace::file_of(std::string_view name) const {
  const auto entry = std::ranges::find(found, name, &std::pair<std::string, std::string>::first);
  return entry != found.end() ? entry->second : "";
}

void Trace::add(std::string_view name, const std::string& file) {
  if (file_of(name).empty()) found.emplace_back(name, file);
}

Paths Trace::files() const {
  Paths paths;
  for (const auto& [name, file] : found) paths.push_back(file);
  return paths;
}

Trace trace(Context& context, const std::string& path, const Paths& opens) {
  const std::string loader =
      first_of(sys::loaded_libraries(), [](const std::string& file) { return file_name(file).starts_with("ld-"); });
  const std::string full = path.starts_with('/') ? path : sys::tidy(path);
  // The loader searches for a name in LD_PRELOAD as it would for a dlopen() by the traced file.
  const Variables variables = {{"LD_TRACE_LOADED_OBJECTS", "1"},
                               {"LD_PRELOAD", cat(environment("LD_PRELOAD"), ' ', join(opens, " "))}};
  const Outcome child = run_child(context, {loader, full}, {10, false, variables});
  Trace result{{{std::string(file_name(full)), full}}, {}, child.err, child.status};
  // "NAME => FILE (0xADDRESS)", "FILE (0xADDRESS)" or "NAME => not found"
  for (std::string_view line : split(child.out, "\n")) {
    const size_t arrow = line.find(" => ");
    if (line.ends_with(" => not found")) result.missing.emplace_back(line.substr(0, arrow));
    if (!contains(line, " (0x")) continue;
    line = line.substr(0, line.rfind(" (0x"));
    const std::string_view file = arrow == line.npos ? line : line.substr(arrow + 4);
    if (contains(file, "/")) result.add(file_name(line.substr(0, arrow)), sys::tidy(file));
  }
  return result;
}

Trace whole_trace(Context& context, const std::string& path, const Paths& opens) {
  Trace result = trace(context, path, opens);
  if (!result.status) throw std::runtime_error(cat("the loader's search for what ", path, " needs ran out of time"));
  return result;
}

bool opens_for_others(const std::string& caller) {
  const sys::LibraryFile file(caller);
  const auto imports = file.linkage().imports();
  return std::ranges::count(imports, "ffi_call") != 0 ||
         starts_with_any(file_name(caller), {"_cffi_backend", "libffi", "libpython", "liblua", "libjulia", "libjvm"});
}

bool is_python_extension(const std::string& path) {
  const std::string_view name = file_name(path);
  return contains(path, "/") && sys::LibraryFile(path).defines(cat("PyInit_", name.substr(0, name.find('.'))));
}

std::optional<Finding> explain_load_error(Context& context, const Host& host, std::string_view message,
                                          std::string path) {
  auto complaint = rules::find_complaint(message);
  if (!complaint) return std::nullopt;
  return explain_complaint(context, host, std::move(*complaint), std::move(path));
}

Finding explain_complaint(Context& context, const Host& host, rules::Complaint complaint, std::string path) {
  if (!path.empty() && !contains(path, "/")) {
    if (const std::string file = trace(context, context.core(), {path}).file_of(path); !file.empty()) path = file;
  }
  const bool has_file = contains(path, "/") && sys::is_file(path);
  if (has_file) path = sys::tidy(path);
  if (complaint.kind != rules::Complaint::Kind::missing_library) {
    complaint.file = file_in(complaint.file);
    complaint.user = file_in(complaint.user);
    // If the library that was asked for is not known, use the one that the loader names.
    if (!has_file) path = complaint.user.empty() ? complaint.file : complaint.user;
  }

  const Python* python = context.python();
  const sys::RealDisk disk =
      python != nullptr ? sys::RealDisk(python->package_directories, python->prefixes) : sys::RealDisk();
  rules::LoadFailure failure{disk, complaint, path, sys::real_path(host.executable)};
  failure.severity = host.severity;
  if (host.is_python) failure.python = python->version.substr(0, python->version.rfind('.'));
  for (const std::string& file : host.loaded) {
    if (contains(file, "/")) add_once(failure.loaded, sys::tidy(file));
  }
  failure.files = failure.loaded;
  Paths cut_short;  // the searches that ran out of time
  if (contains(path, "/") && sys::is_file(path)) {
    add_once(failure.files, path);
    const Trace needs = trace(context, path);
    if (!needs.status) cut_short.emplace_back("its dependencies");
    // A name that is loaded already is not searched for again.
    for (const auto& [name, file] : needs.found) {
      if (std::ranges::count(failure.loaded, name, file_name) == 0) add_once(failure.files, file);
    }
  }
  Finding finding = rules::explain_load_failure(failure);
  if (disk.search.timed_out()) cut_short.emplace_back("the Python packages");
  if (!cut_short.empty() && finding.detail("where").empty()) {
    finding.summary += cat("; the search of ", join(cut_short, " and "), " ran out of time");
    finding.help = "the right file may be installed already, so look for it or try again; otherwise " + finding.help;
    finding.details.push_back({"search_timed_out", true});
  }
  heal::add_advice(context, {host.executable, host.is_python, failure.loaded}, finding, path);
  return finding;
}

}  // namespace gpushim::commands
