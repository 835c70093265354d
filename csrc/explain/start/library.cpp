// Causes that lie in which libcuda was loaded.

#include <cstring>

#include "base/text.h"
#include "explain/start/checks.h"

namespace gpushim::rules::start {
namespace {

std::string removal(const std::string& file, const Route& route) {
  return route.variable.empty() ? cat("take ", directory_name(file), " out of run paths and /etc/ld.so.conf.d")
                                : cat("take ", route.entry, " out of ", route.variable);
}

// Nothing unless both versions are known. The modules of WSL 2 and Jetson are not numbered as their libcuda is.
std::optional<bool> differs_from_module(const Scene& scene) {
  const std::string& version = scene.host.libcuda.version;
  const bool comparable = scene.machine.platform == sys::Platform::plain && !scene.machine.module_version.empty();
  return comparable && !version.empty() ? std::optional(version != scene.machine.module_version) : std::nullopt;
}

bool is_older_than_module(const Scene& scene) {
  return differs_from_module(scene) == true &&
         strverscmp(scene.host.libcuda.version.c_str(), scene.machine.module_version.c_str()) < 0;
}

std::string_view branch_of(std::string_view version) { return version.substr(0, version.find('.')); }

}  // namespace

bool cannot_fit_module(const Scene& scene) {
  if (differs_from_module(scene) != true) return false;
  if (is_older_than_module(scene)) return true;
  // A newer one works if it is a forward-compatibility build, and only its place tells that.
  const DriverFile& libcuda = scene.host.libcuda;
  if (contains(libcuda.real_path, "compat") || libcuda.is_also_in_compat) return false;
  // Those are for getting a later branch, and a container's runtime may mount one among the system's libraries.
  return branch_of(libcuda.version) == branch_of(scene.machine.module_version) ||
         (libcuda.is_installed && !scene.launcher.in_container);
}

Answer newer_library(const Scene& scene) {
  if (differs_from_module(scene) != true) return {};
  return possible(cat("that libcuda ", scene.host.libcuda.version, " does not work with kernel module ",
                      scene.machine.module_version, ", as only a forward-compatibility build can"),
                  cat("try the host's own libcuda in place of ", scene.call.driver_file));
}

Answer stub_loaded(const Scene& scene) {
  const Route& route = scene.host.libcuda.route;
  return shown(Blame::job, "found through " + route.text, removal(scene.call.driver_file, route));
}

Answer other_platforms_library(const Scene& scene) {
  if (scene.machine.platform == sys::Platform::plain) return {};
  const std::string& file = scene.call.driver_file;
  const std::string& version = scene.host.libcuda.version;
  if (version.empty()) return ruled_out("a libcuda for another platform");
  const bool wsl = scene.machine.platform == sys::Platform::wsl;
  const std::string& own = scene.host.own_libcuda;
  const Route& route = scene.host.libcuda.route;
  std::string fix = scene.host.libcuda.is_installed ? "uninstall the Linux driver's packages" : removal(file, route);
  if (!own.empty()) fix += cat(", or put ", directory_name(own), " first on LD_LIBRARY_PATH");
  return shown(
      Blame::job,
      cat("this is ",
          wsl ? "WSL 2, which needs the libcuda that Windows provides" : "a Jetson, which needs JetPack's libcuda",
          ", but that of the Linux driver ", version, " was found through ", route.text),
      fix, {{"file", file}, {"needs", unless_empty(own)}});
}

Answer stale_link(const Scene& scene) {
  const std::string& own = scene.host.libcuda.modules_beside;
  if (differs_from_module(scene) != true || own.empty()) return {};
  const std::string& stale = scene.host.libcuda.real_path;
  const std::string why =
      cat("libcuda.so.1 leads to ", file_name(stale), ", though the kernel module's own lies beside it");
  if (!scene.launcher.in_container)
    return shown(Blame::machine, why, cat("remove ", stale, ", and run `ldconfig`"), {{"needs", own}});
  // NVIDIA's container runtime mounts the image's compat libraries among the host's, where they cannot be removed.
  return shown(Blame::job, why,
               scene.host.libcuda.is_also_in_compat
                   ? cat("remove ", compat_directory,
                         " from the image, since the container's runtime mounts that file from there")
                   : cat("remove ", stale, " from the image, and run `ldconfig`"),
               {{"needs", own}});
}

Answer shadowing_library(const Scene& scene) {
  const std::string& file = scene.call.driver_file;
  const auto differs = differs_from_module(scene);
  if (differs == false) return ruled_out("a libcuda of another version than the kernel module");
  const std::string& own = scene.host.own_libcuda;
  const bool own_is_another = !own.empty() && !scene.host.libcuda.is_machines_own;
  if (scene.host.libcuda.is_installed) {
    if (!own_is_another) return {};
    // Other libraries need a system directory, so it cannot come off the path.
    return shown(Blame::job, cat("it was found before the host's own, in ", directory_name(own)),
                 cat("put ", directory_name(own), " first on LD_LIBRARY_PATH"), {{"needs", own}});
  }
  const Route& route = scene.host.libcuda.route;
  // A newer one may be the host's own, updated in a place of the site's choosing.
  if (!own_is_another && !is_older_than_module(scene) && file_name(scene.host.libcuda.home) != "compat") {
    return possible(cat("that this file, found through ", route.text, ", hides the host's own"),
                    "see whether `ldconfig -p` lists another libcuda.so.1");
  }
  return shown(Blame::job, "found through " + route.text,
               removal(file, route) + ", so that the host's own libcuda wins", {{"needs", unless_empty(own)}});
}

// From inside a container, a libcuda that came with the image looks like one that the runtime mounted.
Answer images_library(const Scene& scene) {
  if (!scene.launcher.in_container || differs_from_module(scene) == false) return {};
  return possible("a driver installed in the container's image",
                  "if `nvidia-smi` works on the host, remove the driver's packages from the image");
}

Answer driver_updated(const Scene& scene) {
  const auto differs = differs_from_module(scene);
  if (differs == false) return {};
  if (!differs || !scene.host.libcuda.is_installed || scene.launcher.in_container) {
    return possible("an update of the host's driver with no restart since",
                    "compare /proc/driver/nvidia/version with `modinfo nvidia` on the host");
  }
  return shown(Blame::machine, "the installed driver has changed since its kernel module was loaded",
               "have an administrator restart the machine, or reinstall the driver if that does not help");
}

// Windows drivers have this library from 555 on, and container toolkits before 1.14.4 do not know to mount it.
Answer wsl_library_missing(const Scene& scene) {
  if (scene.machine.platform != sys::Platform::wsl || !scene.launcher.in_container) return {};
  if (scene.host.has_wsl_memory_library) return ruled_out(cat("a missing ", wsl_memory_library));
  return shown(Blame::machine,
               cat("this container on WSL 2 was not given ", wsl_memory_library, ", a part of the Windows driver"),
               "update Docker Desktop to 4.31 or later, or the NVIDIA Container Toolkit to 1.14.4 or later; with CDI, "
               "generate its specification again");
}

}  // namespace gpushim::rules::start
