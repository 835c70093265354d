#include "commands/load/libraries.h"

#include <sys/utsname.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <stdexcept>

#include "base/environment.h"
#include "base/text.h"
#include "commands/children/child.h"
#include "explain/libraries/causes.h"
#include "packages/library_file.h"

namespace gpushim::commands {
namespace {

constexpr std::chrono::seconds search_time(2);
constexpr int search_depth = 5;

void add_once(Paths& paths, const std::string& path) {
  if (std::ranges::count(paths, path) == 0) paths.push_back(path);
}

Paths package_directories(Context& context) {
  return context.python() != nullptr ? context.python()->package_directories : Paths();
}

std::string site_of(Context& context, const std::string& file) {
  const Paths sites = package_directories(context);
  std::string listed;
  for (auto parent = directory_name(file); !parent.empty(); parent = directory_name(parent)) {
    if (ends_with_any(parent, {"site-packages", "dist-packages"})) return std::string(parent);
    if (listed.empty() && std::ranges::count(sites, parent) != 0) listed = parent;
  }
  return listed;
}

// Where libraries usually lie, outside Python's packages.
Paths usual_directories(Context& context, const std::string& near) {
  Paths directories = sys::LibraryFile(near).run_directories();
  if (contains(near, "/")) directories.emplace(directories.begin(), directory_name(near));
  for (const std::string& entry : directories_in("LD_LIBRARY_PATH")) directories.push_back(entry);
  Paths prefixes = context.python() != nullptr ? context.python()->prefixes : Paths();
  for (const char* variable : {"CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"}) {
    for (const std::string& entry : directories_in(variable)) prefixes.push_back(entry);
  }
  for (const std::string& entry : directories_in("PATH")) prefixes.push_back(entry + "/..");
  for (const std::string& name : sys::list_directory("/usr/local")) {
    if (name.starts_with("cuda")) prefixes.push_back("/usr/local/" + name);
  }
  prefixes.insert(prefixes.end(), {"/usr/local", "/usr"});
  utsname system{};
  uname(&system);
  for (const std::string& prefix : prefixes) {
    for (const std::string& kind : Paths{"lib", "lib64", cat("lib/", system.machine, "-linux-gnu")}) {
      add_once(directories, sys::real_path(cat(prefix, '/', kind)));
    }
  }
  return directories;
}

// Frameworks put words of their own before the path.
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
  const Paths own = sys::loaded_libraries();
  const auto loader =
      std::ranges::find_if(own, [](const std::string& file) { return file_name(file).starts_with("ld-"); });
  const std::string full = path.starts_with('/') ? path : sys::tidy(path);
  // A preload's name is searched for just as the traced file's own dlopen would.
  const Variables variables = {{"LD_TRACE_LOADED_OBJECTS", "1"},
                               {"LD_PRELOAD", cat(environment("LD_PRELOAD"), ' ', join(opens, " "))}};
  const Outcome child = run_child(context, {loader != own.end() ? *loader : "", full}, {10, false, variables});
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

PackagedLibraries packaged_libraries(const Paths& sites) {
  PackagedLibraries found;
  // Breadth first and not for long, since an environment may be huge and on a network.
  std::deque<std::pair<std::string, int>> queue;
  for (const std::string& site : sites) queue.emplace_back(site, 1);
  for (const auto deadline = std::chrono::steady_clock::now() + search_time;
       !queue.empty() && std::chrono::steady_clock::now() < deadline; queue.pop_front()) {
    const auto [directory, depth] = queue.front();
    for (const std::string& name : sys::list_directory(directory)) {
      if (contains(name, ".so")) found.paths.push_back(cat(directory, '/', name));
      const bool holds_none =
          ends_with_any(name, {".py", ".pyi", ".h", "__pycache__", "include", "tests", ".dist-info", ".egg-info"});
      // Listing what is no directory fails as quickly as asking would.
      if (depth < search_depth && !holds_none) queue.emplace_back(cat(directory, '/', name), depth + 1);
    }
  }
  found.is_complete = queue.empty();
  return found;
}

Paths find_copies(Context& context, const Paths& prefixes, const std::string& near, const PackagedLibraries& packaged) {
  Paths copies;
  const auto consider = [&](const std::string& path) {
    const auto matches = [&](const std::string& prefix) { return file_name(path).starts_with(prefix); };
    if (std::ranges::none_of(prefixes, matches)) return;
    const std::string file = sys::tidy(path);
    if (!contains(file, "/stubs/") && sys::LibraryFile(file).is_for_this_processor()) add_once(copies, file);
  };
  for (const std::string& path : packaged.paths) consider(path);
  for (const std::string& directory : usual_directories(context, near)) {
    for (const std::string& name : sys::list_directory(directory)) consider(cat(directory, '/', name));
  }
  return copies;
}

bool is_python_extension(const std::string& path) {
  const std::string_view name = file_name(path);
  return contains(path, "/") && sys::LibraryFile(path).defines(cat("PyInit_", name.substr(0, name.find('.'))));
}

Paths directories_in(const char* variable) {
  const auto entries = split(environment(variable), ":");
  return {entries.begin(), entries.end()};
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
    // A file that the loader names stands for the load when nothing else does.
    if (!has_file) path = complaint.user.empty() ? complaint.file : complaint.user;
  }

  rules::LoadFailure failure{complaint, path, sys::real_path(host.executable), "", {}, {}};
  if (host.is_python) failure.python = context.python()->version.substr(0, context.python()->version.rfind('.'));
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
  failure.find_copies = [&](const Paths& prefixes, const std::string& near) {
    Paths sites = {site_of(context, near)};
    for (const std::string& site : package_directories(context)) add_once(sites, site);
    const PackagedLibraries packaged = packaged_libraries(sites);
    if (!packaged.is_complete) add_once(cut_short, "the Python packages");
    return find_copies(context, prefixes, near, packaged);
  };
  failure.site_of = [&](const std::string& file) { return site_of(context, file); };
  failure.sites = package_directories(context);
  Finding finding = rules::explain_load_failure(failure);
  if (!cut_short.empty() && finding.detail("where").empty()) {
    finding.summary += cat("; the search of ", join(cut_short, " and "), " ran out of time");
    finding.help = "the right file may be installed already, so look for it or try again; otherwise " + finding.help;
    finding.details.push_back({"search_timed_out", true});
  }
  return finding;
}

}  // namespace gpushim::commands
