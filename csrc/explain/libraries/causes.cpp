#include "explain/libraries/causes.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/text.h"
#include "explain/libraries/overwritten.h"
#include "model/nvidia_libraries.h"
#include "packages/library_file.h"
#include "packages/owners.h"

namespace gpushim::rules {
namespace {

using sys::LibraryFile;

// Empty when there is none.
template <class Test>
std::string first_of(const Paths& paths, Test test) {
  const auto found = std::ranges::find_if(paths, test);
  return found == paths.end() ? "" : *found;
}

std::string first_to_need(std::string_view name, const Paths& paths) {
  return first_of(paths, [&](const std::string& path) { return LibraryFile(path).needs(name); });
}

std::string how_to_reach(const std::string& file, const std::string& site) {
  const std::string by_path = cat("add ", directory_name(file), " to LD_LIBRARY_PATH");
  // PyTorch loads NVIDIA's wheels too, which is why another library can come to depend on it unawares.
  const bool is_torchs = !site.empty() && starts_with_any(file, {site + "/torch/", site + "/nvidia/"});
  // cuDNN's parts are opened only at their first use.
  const bool is_opened_late = file_name(file).starts_with("libcudnn_");
  return is_torchs && !is_opened_late && sys::is_directory(site + "/torch") ? "import torch first, or " + by_path
                                                                            : by_path;
}

std::optional<DeletedFile> deleted_from_wheel(const LoadFailure& failure, std::string_view name,
                                              const std::string& user) {
  Paths sites = failure.sites;
  if (const std::string own = failure.site_of(user); !own.empty() && std::ranges::count(sites, own) == 0) {
    sites.insert(sites.begin(), own);
  }
  for (const std::string& site : sites) {
    if (auto deleted = find_deleted(site, name)) return deleted;
  }
  return std::nullopt;
}

Finding explain_missing_library(const LoadFailure& failure) {
  const std::string& name = failure.complaint.file;
  const std::string_view base = file_name(name);
  std::string user = first_to_need(name, failure.files);
  if (user.empty()) user = failure.path;
  const std::string_view who = user.empty() || user == name ? "the program" : file_name(user);
  const auto finding = [&](std::string_view ending, std::string help, Fields details = {}) {
    details.insert(details.begin(), {"needs", name});
    return failure.finding("missing-library", user, cat(who, " needs ", name, ", which ", ending), std::move(help),
                           details);
  };
  // A copy that lies about is a stub or a compat library.
  if (is_driver_library(base)) {
    return finding("is part of the NVIDIA driver and cannot be found",
                   "install the driver, or start the container with its GPUs (docker run --gpus all, apptainer --nv)");
  }
  const auto deleted = deleted_from_wheel(failure, base, user);
  const auto as_deleted = [&] {
    return finding(cat("belongs to ", deleted->wheel.label(), " and has been deleted"), deleted->help(),
                   {{"why", cat("that package lists ", deleted->path, ", which is gone")}});
  };
  // Restoring the file that the user looks for is better than a copy from elsewhere, which may be of another release.
  if (deleted && std::ranges::count(LibraryFile(user).run_directories(), sys::home_of(deleted->path)) != 0) {
    return as_deleted();
  }
  const Paths relatives = failure.find_copies({cat(base.substr(0, base.find(".so")), ".so")}, user);
  const std::string exact = first_of(relatives, [&](const std::string& path) { return file_name(path) == base; });
  const std::string other =
      first_of(relatives, [](const std::string& path) { return contains(file_name(path), ".so."); });
  if (!exact.empty()) {
    return finding("exists but is not on the library path",
                   name == base ? how_to_reach(exact, failure.site_of(exact))
                                : cat("rebuild it: it asks for ", base, " by its full path"),
                   {{"where", exact}});
  }
  if (deleted) return as_deleted();
  // The build for another CUDA release needs that release's libraries.
  if (const auto overwrite = user.empty() ? std::nullopt : overwrite_behind(user, failure.path)) {
    return finding("cannot be found; " + overwrite->event(), overwrite->help(), overwrite->details());
  }
  if (!other.empty()) {
    return finding(cat("cannot be found; there is ", file_name(other), ", of another release"),
                   cat("install ", base, ", or a build of ", who, " for the release that is here"), {{"found", other}});
  }
  return finding("cannot be found",
                 cat("install the package that provides ", base, ", or add its directory to LD_LIBRARY_PATH"));
}

// The newest of the series of `wanted`, such as GLIBCXX_3.4.30, or empty.
std::string newest_version(const std::string& file, std::string_view wanted) {
  const auto series = [](std::string_view name) { return name.substr(0, name.find_last_not_of("0123456789.") + 1); };
  const LibraryFile library(file);
  std::string newest;
  for (const std::string_view name : library.linkage().defined_versions()) {
    if (series(name) == series(wanted) && strverscmp(std::string(name).c_str(), newest.c_str()) > 0) newest = name;
  }
  return newest;
}

Finding explain_missing_version(const LoadFailure& failure) {
  const std::string &winner = failure.complaint.file, &version = failure.complaint.what, &user = failure.complaint.user;
  const std::string name(file_name(winner));
  const std::string newest = newest_version(winner, version);
  const std::string summary = cat(file_name(user), " needs ", version, ", which the ", name, " in use lacks");
  Fields details = {{"needs", version}, {"won", newest.empty() ? winner : cat(winner, " (up to ", newest, ')')}};
  // Another libc on the path breaks every program.
  if (version.starts_with("GLIBC_")) {
    return failure.finding(
        "missing-symbol", user, summary,
        cat("use a build of ", file_name(user), " for this system's glibc, or a container with a newer one"), details);
  }

  if (const auto overwrite = overwrite_behind(winner, user)) {
    for (const Field& detail : overwrite->details()) set_field(details, detail);
    return failure.finding("missing-symbol", user, cat(summary, "; ", overwrite->event()), overwrite->help(), details);
  }

  Paths process = failure.files;
  process.insert(process.begin(), failure.host);
  const Route route = sys::route_to(winner, process);
  const bool was_loaded = std::ranges::count(failure.loaded, sys::real_path(winner), sys::real_path) != 0;
  std::string why = "it came through " + route.text;
  if (was_loaded) {
    const std::string bringer = first_to_need(name, process);
    why = cat("it was loaded already", bringer.empty() || bringer == user ? "" : ", for " + bringer, "; ", why);
  }
  const std::string fitting = first_of(failure.find_copies({name}, user), [&](const std::string& path) {
    return std::ranges::count(LibraryFile(path).linkage().defined_versions(), version) != 0;
  });
  if (!fitting.empty()) details.push_back({"where", fitting});
  details.push_back({"why", why});
  const bool own_copy_would_win = !route.variable.empty() && !was_loaded &&
                                  std::ranges::count(LibraryFile(user).run_directories(), directory_name(fitting)) != 0;
  // Unlike a path entry, a preload also beats a run path, and brings no other library along.
  const std::string help = fitting.empty()      ? cat("install a ", name, " that has ", version, ", or rebuild ",
                                                      file_name(user), " against this one")
                           : own_copy_would_win ? cat("remove ", route.entry, " from ", route.variable)
                                                : "start the program with LD_PRELOAD=" + fitting;
  return failure.finding("missing-symbol", user, summary, help, details);
}

Finding explain_static_tls(const LoadFailure& failure) {
  constexpr uint64_t spare_bytes = 8192;  // for alignment, and for libraries that take some without declaring it
  constexpr size_t max_holders = 5;
  const LibraryFile culprit(failure.complaint.file);
  const uint64_t size = culprit.linkage().tls_bytes();
  uint64_t total = size + spare_bytes;
  std::vector<std::pair<uint64_t, std::string>> others;
  for (const std::string& path : failure.files) {
    const LibraryFile file(path);
    const uint64_t bytes = file.linkage().wants_static_tls() && path != culprit.path() ? file.linkage().tls_bytes() : 0;
    if (bytes != 0) others.emplace_back(bytes, cat(file_name(path), " (", bytes, " bytes)"));
    total += bytes;
  }
  std::sort(others.rbegin(), others.rend());
  Paths holders;
  for (const auto& other : std::span(others).first(std::min(others.size(), max_holders)))
    holders.push_back(other.second);

  const std::string tunable = cat("GLIBC_TUNABLES=glibc.rtld.optional_static_tls=", std::bit_ceil(total + 1));
  const std::string_view known = culprit.allocator();
  const std::string help =
      culprit.defines("malloc")
          ? cat("start the program with `gpushim run --allocator ",
                known.empty() || known == "tbbmalloc" ? culprit.path() : known, " --`. ", tunable,
                " also lets it load, but as a second allocator, which exposes allocator-mismatch")
          : cat("start the program with ", tunable, ", or before glibc 2.32 with LD_PRELOAD=", culprit.path());
  return failure.finding(
      "static-tls", culprit.path(),
      cat(file_name(culprit.path()), " needs ", size,
          " bytes of static thread-local storage, more than glibc has left"),
      help,
      {{"needs", cat(size, " bytes", failure.path != culprit.path() ? ", as a dependency of " + failure.path : "")},
       {"holders", holders.empty() ? Value() : Value(holders)},
       {"bytes", size}});
}

}  // namespace

Finding LoadFailure::finding(Code code, const std::string& file, std::string summary, std::string help,
                             const Fields& details) const {
  Finding made{code, Severity::error, std::move(summary), std::move(help)};
  if (!file.empty()) made.details = {{"file", file}, {"package", sys::owning_package(file)}};
  made.details.push_back({"evidence", unless_empty(complaint.line)});
  made.details.insert(made.details.end(), details.begin(), details.end());
  return made;
}

Finding explain_load_failure(const LoadFailure& failure) {
  using enum Complaint::Kind;
  const Complaint::Kind kind = failure.complaint.kind;
  return kind == missing_library   ? explain_missing_library(failure)
         : kind == missing_version ? explain_missing_version(failure)
         : kind == missing_symbol  ? explain_missing_symbol(failure)
         : kind == static_tls      ? explain_static_tls(failure)
                                   : explain_executable_stack(failure);
}

}  // namespace gpushim::rules
