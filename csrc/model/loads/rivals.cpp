#include "model/loads/rivals.h"

#include "base/environment.h"
#include "base/files.h"
#include "model/cxx_runtime.h"
#include "model/driver_files.h"
#include "model/nvidia_libraries.h"

namespace gpushim::loads {
namespace {

constexpr std::string_view driver_soname = "libcuda.so.1";

bool is_python(const Process& process) {
  return std::ranges::any_of(process.loaded, [](const Links& file) {
    return starts_with_any(file_name(file.path), {"python", "libpython"});
  });
}

// Empty unless the program is in a `bin` directory other than the system's.
std::string prefix_of(const std::string& program) {
  const std::string bin = contains(program, "/") ? sys::home_of(program) : "";
  const std::string_view prefix = directory_name(bin);
  return std::string(file_name(bin) == "bin" && prefix != "/usr" && prefix != "/usr/local" ? prefix : "");
}

// A virtual environment, the installation that it was made from, and the conda environment that is active.
Paths prefixes_of(const Process& process) {
  Paths prefixes = {prefix_of(process.invoked_as), prefix_of(process.loaded.at(0).path)};
  prefixes.emplace_back(environment("CONDA_PREFIX"));
  std::erase(prefixes, "");
  return prefixes;
}

// In the order of sys.path: a virtual environment, and unless that shuts them out, the user's and the installation's.
Paths python_prefixes(const std::string& invoked_in, const std::string& executable) {
  const std::string settings = invoked_in.empty() ? "" : sys::read_file(invoked_in + "/pyvenv.cfg");
  Paths prefixes = {settings.empty() ? "" : invoked_in};
  if (!settings.empty() && !contains(settings, "include-system-site-packages = true")) return prefixes;
  const std::string user(environment("PYTHONUSERBASE")), base(directory_name(sys::home_of(executable)));
  if (environment("PYTHONNOUSERSITE").empty()) prefixes.push_back(user.empty() ? sys::expand_home("~/.local") : user);
  if (base == "/usr") prefixes.emplace_back("/usr/local");
  prefixes.push_back(base);
  return prefixes;
}

Paths wheel_directories(const Process& process, std::string_view near) {
  Paths directories;
  for (const std::string& site : sites_of(process, near)) {
    for (const std::string& wheel : sys::list_directory(site + "/nvidia"))
      directories.push_back(cat(site, "/nvidia/", wheel, "/lib"));
    for (const char* outside : {"/cusparselt/lib", "/cutensor/lib", "/cuquantum/lib", "/tensorrt_libs"})
      directories.push_back(site + outside);
  }
  return directories;
}

// Distinct files that exist.
class Copies {
 public:
  void add(const std::string& path) {
    if (!sys::is_file(path)) return;
    const std::string real = sys::real_path(path);
    if (std::ranges::count(real_paths_, real) != 0) return;
    real_paths_.push_back(real);
    paths_.push_back(sys::tidy(path));
  }
  void add(const Paths& directories, std::string_view name) {
    for (const std::string& directory : directories) add(cat(directory, '/', name));
  }
  [[nodiscard]] bool starts_with(const std::string& path) const {
    return !paths_.empty() && real_paths_[0] == sys::real_path(path);
  }
  [[nodiscard]] Paths other_than(const std::string& path) const {
    Paths others = paths_;
    const auto found = std::ranges::find(real_paths_, sys::real_path(path));
    if (found != real_paths_.end()) others.erase(others.begin() + (found - real_paths_.begin()));
    return others;
  }

 private:
  Paths paths_, real_paths_;
};

Paths cuda_rivals(const Process& process, const Step& step) {
  const bool is_packaged = !site_holding(step.file.path).empty() && !site_holding(sys::tidy(step.file.path)).empty();
  const Links* sibling = loaded_sibling(process, step.soname());
  if (is_packaged && step.source == Step::Source::run_path && sibling == nullptr) return {};
  Copies copies;
  if (sibling != nullptr) copies.add(cat(directory_name(sibling->path), '/', step.soname()));
  copies.add(step.own_directories, step.soname());
  copies.add(cat(directory_name(step.user), '/', step.soname()));
  // A part goes with the rest of its family, which has been judged already.
  if (copies.starts_with(step.file.path) && is_in_checked_family(step.user) &&
      nvidia_soname(step.name).has(NvidiaLibrary::part))
    return {};
  copies.add(wheel_directories(process, step.user), step.soname());
  for (const std::string& prefix : prefixes_of(process)) copies.add(cat(prefix, "/lib/", step.soname()));
  // A native program has no package. These name the installs that it is likely to have been built with.
  for (const char* home : {"NCCL_HOME", "CUDA_HOME", "CUDA_PATH"}) {
    if (step.file.path.empty() || environment(home).empty() || is_python(process)) continue;
    copies.add({cat(environment(home), "/lib"), cat(environment(home), "/lib64")}, step.soname());
  }
  return is_packaged && copies.starts_with(step.file.path) ? Paths() : copies.other_than(step.file.path);
}

// A driver's file goes by its soname, unless that link is missing or stale.
std::string link_or_file(const std::string& link, const std::string& file) {
  return sys::real_path(link) == sys::real_path(file) ? link : file;
}

Paths driver_rivals(const Process& process, const Step& step) {
  if (step.source == Step::Source::nowhere && step.name != driver_soname) return {};
  Copies copies;
  if (const Links* loaded = process.holder_of(driver_soname)) copies.add(loaded->path);
  if (const std::string own = sys::machines_own_libcuda(sys::read_machine()); !own.empty()) {
    if (sys::real_path(own) == sys::real_path(step.file.path)) return {};
    copies.add(link_or_file(cat(directory_name(own), '/', driver_soname), own));
  }
  copies.add(step.own_directories, driver_soname);
  for (const std::string& file : sys::find_driver_files(driver_soname)) copies.add(file);
  return copies.other_than(step.file.path);
}

// The compiler, NVML and the like work only with the libcuda that they came with.
Paths driver_part_rivals(const Process& process, const Step& step) {
  Copies copies;
  if (const Links* driver = process.holder_of(driver_soname)) {
    const std::string home(directory_name(sys::real_path(driver->path)));
    const std::string stem = step.name.substr(0, step.name.find(".so")), link = cat(home, '/', step.soname());
    copies.add(link_or_file(link, cat(home, '/', stem, ".so.", sys::driver_version_of(driver->path))));
    copies.add(link);
  }
  if (copies.starts_with(step.file.path)) return {};
  if (step.source == Step::Source::nowhere) {
    for (const std::string& file : sys::find_driver_files(step.name)) copies.add(file);
  }
  return copies.other_than(step.file.path);
}

// Any of them may be the newest: a conda environment's is often older than the system's.
Paths libstdcxx_rivals(const Process& process, const Step& step) {
  Copies copies;
  copies.add(step.own_directories, cxx_runtime::shared_name);
  copies.add(process.loaded.at(0).rpath, cxx_runtime::shared_name);
  for (const std::string& prefix : prefixes_of(process)) copies.add(cat(prefix, "/lib/", cxx_runtime::shared_name));
  copies.add(process.library_path, cxx_runtime::shared_name);
  for (const std::string& file : cached_copies(cxx_runtime::shared_name)) {
    if (read_links(file)) copies.add(file);
  }
  copies.add(process.system_path, cxx_runtime::shared_name);
  return copies.other_than(step.file.path);
}

}  // namespace

Kind kind_of(std::string_view name) {
  if (contains(name, "/")) return Kind::other;  // a path is the program's own choice
  if (name.starts_with("libcuda.so")) return Kind::driver;
  if (name.starts_with("libnvidia-")) return Kind::part_of_driver;
  if (name == cxx_runtime::shared_name) return Kind::libstdcxx;
  const bool is_cudas = nvidia_soname(name).has(NvidiaLibrary::toolkit | NvidiaLibrary::add_on);
  return is_cudas || name.starts_with("libnvrtc-builtins.") ? Kind::cuda : Kind::other;
}

Paths rivals_of(const Process& process, const Step& step) {
  const Kind kind = step.source == Step::Source::substitute ? Kind::other : kind_of(step.name);
  return kind == Kind::cuda             ? cuda_rivals(process, step)
         : kind == Kind::driver         ? driver_rivals(process, step)
         : kind == Kind::part_of_driver ? driver_part_rivals(process, step)
         : kind == Kind::libstdcxx      ? libstdcxx_rivals(process, step)
                                        : Paths();
}

Paths sites_of(const Process& process, std::string_view near) {
  Paths sites = {std::string(site_holding(near))};
  Paths prefixes = {prefix_of(process.invoked_as)};
  const std::string_view executable = file_name(process.loaded.at(0).path);
  const bool has_release = executable.starts_with("python3.");
  if (is_python(process)) {
    for (const std::string_view entry : split(environment("PYTHONPATH"), ":")) add_once(sites, std::string(entry));
    if (has_release) prefixes = python_prefixes(prefixes[0], process.loaded[0].path);
  } else {
    // Only for other programs: a Python has its own packages, whichever environment is active.
    for (const char* active : {"VIRTUAL_ENV", "CONDA_PREFIX"}) prefixes.emplace_back(environment(active));
  }
  for (const std::string& prefix : prefixes) {
    for (const std::string& name : prefix.empty() ? Paths() : sys::list_directory(prefix + "/lib")) {
      if (!name.starts_with(has_release ? executable : "python3.")) continue;
      for (const char* kind : {"/site-packages", "/dist-packages"}) {
        if (const std::string site = cat(prefix, "/lib/", name, kind); sys::exists(site)) add_once(sites, site);
      }
    }
  }
  // The core may be preloaded from any environment.
  for (const Links& file : process.loaded) {
    if (file_name(file.path) != "libgpushim.so") add_once(sites, std::string(site_holding(file.path)));
  }
  std::erase(sites, "");
  return sites;
}

std::string_view site_holding(std::string_view file) {
  auto parent = directory_name(file);
  while (!parent.empty() && !ends_with_any(parent, {"site-packages", "dist-packages"})) parent = directory_name(parent);
  return parent;
}

const Links* loaded_sibling(const Process& process, std::string_view name) {
  const auto is_part = [](std::string_view each) { return each.starts_with("libcudnn_"); };
  const auto found = std::ranges::find_if(process.loaded, [&](const Links& file) {
    return is_part(name) && is_part(file.soname) && major_version_of(file.soname) == major_version_of(name);
  });
  return found != process.loaded.end() ? &*found : nullptr;
}

}  // namespace gpushim::loads
