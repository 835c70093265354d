#include "explain/libraries/causes.h"

#include <bit>
#include <cstring>

#include "explain/libraries/overwritten.h"
#include "model/allocators.h"
#include "model/nvidia_libraries.h"

namespace gpushim::rules {
namespace {

std::string first_to_need(const Disk& disk, std::string_view name, const Paths& paths) {
  return first_of(paths, [&](const std::string& path) { return disk.library(path).needs(name); });
}

std::string how_to_reach(const Disk& disk, const std::string& file) {
  const std::string site = disk.site_of(file);
  const std::string by_path = cat("add ", directory_name(file), " to LD_LIBRARY_PATH");
  // Importing PyTorch loads NVIDIA's wheels too, and some libraries rely on that without saying so.
  const bool is_torchs = !site.empty() && starts_with_any(file, {site + "/torch/", site + "/nvidia/"});
  // cuDNN's parts are opened only at their first use.
  const bool is_opened_late = file_name(file).starts_with("libcudnn_");
  return is_torchs && !is_opened_late && disk.exists(site + "/torch") ? "import torch first, or " + by_path : by_path;
}

// Who asked for a library through a mere loader such as ctypes: the one loaded package whose code holds its name.
std::string asker_for(const Disk& disk, const std::string& name, const Paths& loaded) {
  if (!nvidia_soname(name).has(NvidiaLibrary::toolkit | NvidiaLibrary::add_on)) return {};
  std::string asker;
  for (const std::string& path : loaded) {
    if (disk.site_of(path).empty() || nvidia_soname(path).traits != 0 || !disk.holds_string(path, name)) continue;
    if (asker.empty()) asker = path;
    if (disk.package_of(path) != disk.package_of(asker)) return {};
  }
  return asker;
}

// Programs try libcudnn_ops.so.9.1.0 before libcudnn_ops.so.9, which may well be that very release.
bool is_other_release(std::string_view name, std::string_view wanted) {
  return contains(name, ".so.") && !cat(wanted, '.').starts_with(cat(name, '.'));
}

// What the user would replace: the wheel that holds the file, or else the file.
std::string product_of(const Disk& disk, const std::string& user, std::string_view who) {
  const std::vector<Wheel> wheels = user.empty() ? std::vector<Wheel>() : disk.wheels_listing(user);
  return wheels.size() == 1 ? "the package " + wheels[0].normal_name() : std::string(who);
}

Finding explain_missing_library(const LoadFailure& failure) {
  const Disk& disk = failure.disk;
  const std::string& name = failure.complaint.file;
  const std::string_view base = file_name(name);
  std::string user = first_to_need(disk, name, failure.files);
  if (user.empty()) user = failure.path;
  if (user.empty() || user == name) {
    if (const std::string asker = asker_for(disk, name, failure.loaded); !asker.empty()) user = asker;
  }
  const std::string_view who = user.empty() || user == name ? "the program" : file_name(user);
  const auto finding = [&](std::string_view ending, std::string help, Fields details = {}) {
    details.insert(details.begin(), {"needs", name});
    return failure.finding("missing-library", user, cat(who, " needs ", name, ", which ", ending), std::move(help),
                           details);
  };
  // No copy is suggested: one that is off the library path is a stub or a compatibility library.
  if (is_driver_library(base)) {
    return finding("is part of the NVIDIA driver and cannot be found",
                   "install the driver, or start the container with its GPUs (docker run --gpus all, apptainer --nv)");
  }
  const auto deleted = disk.find_deleted(base, user);
  const auto as_deleted = [&] {
    return finding(cat("belongs to ", deleted->wheel.label(), " and has been deleted"),
                   cat("run `", reinstall_command(deleted->wheel), '`'),
                   {{"why", cat("that package lists ", deleted->path, ", which is gone")},
                    {"deleted_from", deleted->wheel.label()}});
  };
  // If it was on the run path, restoring it is better than a copy from elsewhere, which may be of another release.
  if (deleted && disk.library(user).searches(disk.home_of(deleted->path))) return as_deleted();
  const Paths relatives = disk.find_copies({cat(base.substr(0, base.find(".so")), ".so")}, user);
  const std::string exact = first_of(relatives, [&](const std::string& path) { return file_name(path) == base; });
  const std::string other =
      first_of(relatives, [&](const std::string& path) { return is_other_release(file_name(path), base); });
  // A copy outside the environment would only make a process with two CUDA releases.
  const auto for_other_cuda =
      user.empty() || !disk.site_of(exact).empty() ? std::nullopt : overwrite_for_other_cuda(disk, user, base);
  if (for_other_cuda) {
    return finding(cat("is of another CUDA release than this environment's; ", for_other_cuda->event()),
                   for_other_cuda->help(), for_other_cuda->details());
  }
  if (!exact.empty()) {
    return finding(
        "exists but is not on the library path",
        name == base ? how_to_reach(disk, exact) : cat("rebuild it: it asks for ", base, " by its full path"),
        {{"where", exact}});
  }
  if (deleted) return as_deleted();
  // The file that asks for it may have been overwritten by its build for another CUDA release.
  if (const auto overwrite = user.empty() ? std::nullopt : overwrite_behind(disk, user, failure.path)) {
    return finding("cannot be found; " + overwrite->event(), overwrite->help(), overwrite->details());
  }
  if (!other.empty()) {
    return finding(
        cat("cannot be found; there is ", file_name(other), ", of another release"),
        cat("install ", base, ", or a build of ", product_of(disk, user, who), " for the release that is here"),
        {{"found", other}});
  }
  return finding("cannot be found",
                 cat("install the package that provides ", base, ", or add its directory to LD_LIBRARY_PATH"));
}

// The newest version in the same series as `wanted`, such as GLIBCXX_3.4.30, or empty.
std::string newest_version(const LibraryFacts& library, std::string_view wanted) {
  const auto series = [](std::string_view name) { return name.substr(0, name.find_last_not_of("0123456789.") + 1); };
  std::string newest;
  for (const std::string_view name : library.versions) {
    if (series(name) == series(wanted) && strverscmp(std::string(name).c_str(), newest.c_str()) > 0) newest = name;
  }
  return newest;
}

Finding explain_missing_version(const LoadFailure& failure) {
  const Disk& disk = failure.disk;
  const std::string &winner = failure.complaint.file, &version = failure.complaint.what, &user = failure.complaint.user;
  const std::string name(file_name(winner));
  const std::string summary = cat(file_name(user), " needs ", version, ", which the ", name, " in use lacks");
  Fields details = {{"needs", version},
                    {"winner", winner},
                    {"newest_version", unless_empty(newest_version(disk.library(winner), version))}};
  // No other copy is suggested: a second libc on the path breaks every program.
  if (version.starts_with("GLIBC_")) {
    return failure.finding(
        "missing-symbol", user, summary,
        cat("use a build of ", file_name(user), " for this system's glibc, or a container with a newer one"), details);
  }

  if (const auto overwrite = overwrite_behind(disk, winner, user)) {
    for (const Field& detail : overwrite->details()) set_field(details, detail);
    return failure.finding("missing-symbol", user, cat(summary, "; ", overwrite->event()), overwrite->help(), details);
  }

  Paths process = failure.files;
  process.insert(process.begin(), failure.host);
  const Route route = disk.route_to(winner, process);
  const bool was_loaded = std::ranges::any_of(
      failure.loaded, [&](const std::string& path) { return disk.real_path(path) == disk.real_path(winner); });
  std::string why = "it came through " + route.text;
  if (was_loaded) {
    const std::string bringer = first_to_need(disk, name, process);
    why = cat("it was loaded already", bringer.empty() || bringer == user ? "" : ", for " + bringer, "; ", why);
  }
  const std::string fitting = first_of(disk.find_copies({name}, user), [&](const std::string& path) {
    return std::ranges::count(disk.library(path).versions, version) != 0;
  });
  if (!fitting.empty()) details.push_back({"where", fitting});
  details.push_back({"why", why});
  const bool own_copy_would_win =
      !route.variable.empty() && !was_loaded && disk.library(user).searches(directory_name(fitting));
  // LD_PRELOAD is advised over LD_LIBRARY_PATH: it also overrides DT_RPATH, and affects no other library.
  const std::string help = fitting.empty()      ? cat("install a ", name, " that has ", version, ", or rebuild ",
                                                      file_name(user), " against this one")
                           : own_copy_would_win ? cat("remove ", route.entry, " from ", route.variable)
                                                : "start the program with LD_PRELOAD=" + fitting;
  return failure.finding("missing-symbol", user, summary, help, details);
}

Finding explain_static_tls(const LoadFailure& failure) {
  constexpr uint64_t spare_bytes = 8192;  // for alignment, and for libraries that take some without declaring it
  constexpr size_t max_holders = 5;
  const std::string& culprit = failure.complaint.file;
  const uint64_t size = failure.disk.library(culprit).tls_bytes;
  uint64_t total = size + spare_bytes;
  std::vector<std::pair<uint64_t, std::string>> others;
  for (const std::string& path : failure.files) {
    const LibraryFacts& file = failure.disk.library(path);
    const uint64_t bytes = file.wants_static_tls && path != culprit ? file.tls_bytes : 0;
    if (bytes != 0) others.emplace_back(bytes, cat(file_name(path), " (", bytes, " bytes)"));
    total += bytes;
  }
  std::sort(others.rbegin(), others.rend());
  Paths holders;
  for (const auto& other : std::span(others).first(std::min(others.size(), max_holders)))
    holders.push_back(other.second);

  const std::string tunable = cat("GLIBC_TUNABLES=glibc.rtld.optional_static_tls=", std::bit_ceil(total + 1));
  const auto defines = [&](std::string_view symbol) { return failure.disk.defines(culprit, symbol); };
  const std::string_view known = identify_allocator(defines);
  const std::string help =
      defines("malloc") ? cat("start the program with `gpushim run --allocator ",
                              known.empty() || known == "tbbmalloc" ? culprit : known, " --`. ", tunable,
                              " also lets it load, but as a second allocator, which exposes allocator-mismatch")
                        : cat("start the program with ", tunable, ", or before glibc 2.32 with LD_PRELOAD=", culprit);
  return failure.finding(
      "static-tls", culprit,
      cat(file_name(culprit), " needs ", size, " bytes of static thread-local storage, more than glibc has left"), help,
      {{"needs", cat(size, " bytes", failure.path != culprit ? ", as a dependency of " + failure.path : "")},
       {"holders", holders.empty() ? Value() : Value(holders)},
       {"bytes", size}});
}

}  // namespace

Finding LoadFailure::finding(Code code, const std::string& file, std::string summary, std::string help,
                             const Fields& details) const {
  Finding made{code, severity, std::move(summary), std::move(help)};
  if (!file.empty()) made.details = {{"file", file}, {"package", disk.package_of(file)}};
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
