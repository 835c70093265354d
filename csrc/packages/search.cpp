#include "packages/search.h"

#include <sys/utsname.h>

#include <chrono>
#include <deque>

#include "base/environment.h"
#include "model/loads/rivals.h"
#include "packages/library_file.h"

namespace gpushim::sys {

std::string LibrarySearch::site_of(std::string_view file) const {
  if (const std::string_view named = loads::site_holding(file); !named.empty()) return std::string(named);
  auto parent = directory_name(file);
  while (!parent.empty() && std::ranges::count(sites_, parent) == 0) parent = directory_name(parent);
  return std::string(parent);
}

Paths LibrarySearch::sites_for(std::string_view near) const {
  Paths sites;
  if (const std::string own = site_of(near); !own.empty()) sites.push_back(own);
  for (const std::string& site : sites_) add_once(sites, site);
  return sites;
}

Paths& LibrarySearch::packaged_libraries(std::string_view near) {
  // Breadth first and not for long, since an environment may be huge and on a network.
  constexpr std::chrono::seconds search_time(2);
  constexpr int search_depth = 5;
  if (packaged_) return *packaged_;
  Paths& found = packaged_.emplace();
  std::deque<std::pair<std::string, int>> queue;
  for (const std::string& site : sites_for(near)) queue.emplace_back(site, 1);
  for (const auto deadline = std::chrono::steady_clock::now() + search_time;
       !queue.empty() && std::chrono::steady_clock::now() < deadline; queue.pop_front()) {
    const auto [directory, depth] = queue.front();
    for (const std::string& name : list_directory(directory)) {
      if (contains(name, ".so")) found.push_back(cat(directory, '/', name));
      const bool holds_none =
          ends_with_any(name, {".py", ".pyi", ".h", "__pycache__", "include", "tests", ".dist-info", ".egg-info"});
      // Files are queued too: trying to list one costs no more than a stat() to rule it out.
      if (depth < search_depth && !holds_none) queue.emplace_back(cat(directory, '/', name), depth + 1);
    }
  }
  timed_out_ = !queue.empty();
  return found;
}

Paths LibrarySearch::usual_directories(const std::string& near) const {
  Paths directories = LibraryFile(near).run_directories();
  if (contains(near, "/")) directories.emplace(directories.begin(), directory_name(near));
  for (const std::string& entry : directories_in("LD_LIBRARY_PATH")) directories.push_back(entry);
  // An install that is off the library path often shows in one of these variables, or by its `bin` on PATH.
  Paths prefixes = prefixes_;
  for (const char* variable : {"CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH", "NCCL_HOME"}) {
    for (const std::string& entry : directories_in(variable)) prefixes.push_back(entry);
  }
  for (const std::string& entry : directories_in("PATH")) prefixes.push_back(entry + "/..");
  for (const std::string& name : list_directory("/usr/local")) {
    if (name.starts_with("cuda")) prefixes.push_back("/usr/local/" + name);
  }
  prefixes.insert(prefixes.end(), {"/usr/local", "/usr"});
  utsname system{};
  uname(&system);
  for (const std::string& prefix : prefixes) {
    for (const std::string& kind : Paths{"lib", "lib64", cat("lib/", system.machine, "-linux-gnu")}) {
      add_once(directories, real_path(cat(prefix, '/', kind)));
    }
  }
  return directories;
}

Paths LibrarySearch::find_copies(const Paths& prefixes, const std::string& near) {
  Paths copies;
  const auto consider = [&](const std::string& path) {
    const auto matches = [&](const std::string& prefix) { return file_name(path).starts_with(prefix); };
    if (std::ranges::none_of(prefixes, matches)) return;
    const std::string file = tidy(path);
    if (!contains(file, "/stubs/") && LibraryFile(file).is_for_this_processor()) add_once(copies, file);
  };
  for (const std::string& path : packaged_libraries(near)) consider(path);
  for (const std::string& directory : usual_directories(near)) {
    for (const std::string& name : list_directory(directory)) consider(cat(directory, '/', name));
  }
  return copies;
}

Paths directories_in(const char* variable) {
  const auto entries = split(environment(variable), ":");
  return {entries.begin(), entries.end()};
}

}  // namespace gpushim::sys
