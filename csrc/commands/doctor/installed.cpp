#include "commands/doctor/installed.h"

#include <algorithm>
#include <deque>
#include <set>

#include "base/pattern.h"
#include "base/text.h"
#include "commands/heal/advice.h"
#include "explain/libraries/causes.h"

namespace gpushim::commands {
namespace {

constexpr size_t max_source_entries = 4000;

// Code that loads libraries is usually near the top of a package, so the search goes breadth first and stops early.
bool any_source_of(const InstalledPackage& package, const std::function<bool(std::string_view text)>& test) {
  std::set<std::string> tops;
  for (const InstalledLibrary& library : package.libraries) {
    // The libraries in NAME.libs are those of NAME.
    const std::string top = library.path.substr(0, library.path.size() - library.relative.size()) +
                            library.relative.substr(0, library.relative.find_first_of("./"));
    tops.insert({top, top + ".py"});
  }
  std::deque<std::string> queue(tops.begin(), tops.end());
  for (size_t seen = 0; !queue.empty() && seen < max_source_entries; ++seen, queue.pop_front()) {
    const std::string path = queue.front();
    if (path.ends_with(".py") && test(sys::MappedFile(path).bytes())) return true;
    for (const std::string& name : sys::list_directory(path)) {
      if (name.ends_with(".py") || !(contains(name, ".") || name == "include")) queue.push_back(cat(path, '/', name));
    }
  }
  return false;
}

}  // namespace

bool InstalledPackage::loads_from_python(std::initializer_list<std::string_view> words) const {
  return any_source_of(*this, [&](std::string_view text) {
    const auto is_in = [](std::string_view whole) {
      return [whole](std::string_view part) { return contains(whole, part); };
    };
    constexpr std::array<std::string_view, 5> loaders = {"CDLL", "LoadLibrary", "load_library", "dlopen", "pathfinder"};
    return std::ranges::any_of(loaders, is_in(text)) && std::ranges::any_of(words, is_in(lower(text)));
  });
}

bool InstalledPackage::imports_torch() const {
  return any_source_of(
      *this, [](std::string_view text) { return contains(text, "import torch") || contains(text, "from torch"); });
}

bool InstalledPackage::has_on_run_path(std::string_view file) const {
  return std::ranges::any_of(run_directories,
                             [&](const std::string& each) { return sys::is_file(cat(each, '/', file)); });
}

Installed::Installed(Context& context, const Python& python, const Probe& machine, const Trace& by_torch)
    : python(python),
      by_torch(by_torch),
      has_gpu(!machine.devices.empty()),
      context_(context),
      disk_(python.package_directories, python.prefixes) {
  for (const std::string& site : python.package_directories) {
    for (const Wheel& wheel : sys::wheels_in(site)) wheels.push_back(wheel);
    listed.merge(sys::claims_in(site, [](std::string_view path) { return contains(file_name(path), ".so"); }));
  }
  Paths& files = disk_.search.packaged_libraries();
  if (!is_complete()) return;

  std::map<std::string, InstalledPackage> by_place;
  for (const std::string& path : files) {
    context.heartbeat();
    const sys::LibraryFile file(path);
    if (file.error() || !file.is_for_this_processor()) continue;
    const std::string site = site_of(path);
    const std::string relative = path.substr(site.size() + 1);
    const std::string top = relative.substr(0, relative.find_first_of("./"));
    const auto claimed = listed.find(path);
    const auto wheel = claimed != listed.end() ? std::optional(claimed->second[0].wheel) : std::nullopt;
    InstalledPackage& package = by_place[wheel ? wheel->info : cat(site, '/', top)];
    package.name = wheel ? wheel->name : top;
    package.wheel = wheel;
    const auto needed = file.linkage().needed();
    package.libraries.push_back({path, relative, {needed.begin(), needed.end()}, file.bytes().size()});
    for (const std::string& directory : file.run_directories()) add_once(package.run_directories, directory);
  }
  for (auto& [place, package] : by_place) {
    // Python never imports a second copy of a package, from later on its path.
    const auto first = std::ranges::find(wheels, package.name, &Wheel::name);
    if (!package.wheel || first == wheels.end() || directory_name(first->info) == directory_name(place))
      packages.push_back(std::move(package));
  }
  // A copy may lie deeper than the search went.
  for (const auto& [path, claims] : listed) files.push_back(path);
}

Paths Installed::unreachable(const std::string& user, const Paths& names) const {
  const Trace resolved = whole_trace(context_, user.empty() ? context_.core() : user, names);
  if (resolved.found.size() < 2) return {};  // not even libc, so the loader gave no answer
  // The DT_RPATH of a conda Python serves every library of its process.
  const InstalledPackage host{.run_directories = sys::LibraryFile(sys::real_path(python.executable)).run_directories()};
  Paths lost = names;
  std::erase_if(lost,
                [&](const std::string& name) { return !resolved.file_of(name).empty() || host.has_on_run_path(name); });
  return lost;
}

std::string Installed::copy_of(const std::string& name, const std::string& user) const {
  return first_of(disk_.find_copies({name}, user), [&](const std::string& copy) { return file_name(copy) == name; });
}

Finding Installed::explain_missing(const std::string& user, const std::string& name, Severity severity) const {
  const rules::Complaint complaint{rules::Complaint::Kind::missing_library, "", name};
  Finding finding = rules::explain_load_failure(
      {.disk = disk_, .complaint = complaint, .path = user, .files = {user}, .severity = severity});
  heal::add_advice(context_, {python.executable, true, {}}, finding);
  return finding;
}

// The innermost, since one site may hold another.
std::string Installed::site_of(std::string_view path) const {
  std::string found;
  for (const std::string& site : python.package_directories) {
    if (path.starts_with(site + '/') && site.size() > found.size()) found = site;
  }
  return found;
}

bool is_named_for_gpu(std::string_view name) {
  static const Pattern words("nvidia|cuda|gpu|(^|[^a-z])cu1[0-9]");
  return words.find(lower(name)).has_value();
}

}  // namespace gpushim::commands
