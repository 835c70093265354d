#include "explain/images/remedies.h"

#include <algorithm>

#include "base/text.h"

namespace gpushim::rules {
namespace {

// "nvidia-cudnn-cu13" for the package "nvidia_cudnn_cu13 9.28", or "libcudnn" for libcudnn.so.9 in no package or in one
// that only bundles it.
std::string product_of(const std::optional<std::string>& package, std::string_view path) {
  std::string name = package ? replace_all(package->substr(0, package->find(' ')), "_", "-") : "";
  // Some of NVIDIA's wheels are named after their library alone, as cutensor-cu12 is.
  const size_t suffix = name.rfind("-cu1");
  const bool is_namesake = suffix != name.npos && file_name(path).starts_with("lib" + name.substr(0, suffix));
  if (is_nvidias_package(name) || is_namesake) return name;
  return std::string(file_name(path).substr(0, file_name(path).find_first_of(".-_")));
}

// The names of NVIDIA's wheels for CUDA 11 and 12 end in -cu11 and -cu12.
std::string release_for(const std::optional<std::string>& package, std::string_view path, int major) {
  const std::string product = product_of(package, path);
  if (!contains(product, "-") || major > 12) return cat("a release of ", product, " for CUDA ", major);
  return cat(product.substr(0, product.rfind("-cu1")), "-cu", major);
}

// Names the toolkits that can build for a set of GPUs: `first` added the newest GPU, and `last` still has the oldest.
std::string toolkits_between(image::Version first, int last) {
  if (first.major > last) return cat("CUDA ", last, " or older for the old GPUs, in a build of their own");
  return first.major < last ? cat("CUDA ", last, " or older") : cat("CUDA ", last, ", from ", first.text(), " on");
}

std::string build_of(const std::optional<std::string>& package) {
  return package ? cat("a build of ", package->substr(0, package->find(' '))) : "a build";
}

// Triton brings a ptxas of its own, whatever the driver, and loads the cubins through this module.
std::string how_to_choose_compiler(std::string_view path, const std::string& release) {
  return cat(file_name(path).starts_with("cuda_utils.") ? "point TRITON_PTXAS_PATH at the ptxas of "
                                                        : "give the program the NVRTC or nvcc of ",
             release);
}

}  // namespace

std::string how_to_get_code(Builder builder, const std::optional<std::string>& package, std::string_view path,
                            std::span<const int> archs) {
  std::vector<std::string> names;
  std::vector<std::string> dotted;
  std::optional<int> last_toolkit;
  image::Version first_toolkit;
  for (const int arch : archs) {
    names.push_back(cat("sm_", arch));
    dotted.push_back(cat(arch / 10, '.', arch % 10));
    const image::Architecture* known = image::architecture_of(arch);
    if (known == nullptr) continue;
    first_toolkit = std::max(first_toolkit, known->first_cuda);
    if (known->last_toolkit) last_toolkit = std::min(last_toolkit.value_or(INT32_MAX), *known->last_toolkit);
  }
  const std::string gpus = join(names);
  if (builder == Builder::nvidia) {
    if (!last_toolkit)
      return cat("install a later release of ", product_of(package, path), ", for CUDA ", first_toolkit.text(),
                 " or later, that supports ", gpus);
    // cuDNN dropped these GPUs within CUDA 12.
    const bool is_cudnn = *last_toolkit == 12 && file_name(path).starts_with("libcudnn");
    const std::string release = release_for(package, path, *last_toolkit);
    const char* which = is_cudnn ? " (cuDNN 9.10 or older)" : "";
    if (release == product_of(package, path))
      return cat("install an older release of ", release, which, " that supports ", gpus);
    return cat("install ", release, which, ", and builds for CUDA ", *last_toolkit, " of what uses it");
  }
  const std::string toolkit = last_toolkit ? toolkits_between(first_toolkit, *last_toolkit) : "";
  if (builder == Builder::generated)
    return cat("have the program compile it for ", gpus, last_toolkit ? " with " : "", toolkit,
               ", and clear its kernel cache");
  const std::string install = cat("install ", build_of(package), " for ", gpus);
  if (builder == Builder::pytorch) {
    return last_toolkit ? cat(install, " (one for ", toolkit, ')')
                        : cat(install, " (one for CUDA ", first_toolkit.text(), " or later)");
  }
  const std::string setting =
      builder == Builder::pytorch_extension ? cat("TORCH_CUDA_ARCH_LIST=\"", join(dotted, ";"), '"')
      : archs.size() == 1                   ? "nvcc -arch=" + gpus
                                            : cat("CUDAARCHS=\"", join(archs, ";"), "\" (nvcc: a -gencode for each)");
  return cat(install, ", or rebuild it with ", setting, last_toolkit ? " and " : "", toolkit);
}

std::string how_to_get_older_build(Builder builder, const std::optional<std::string>& package, std::string_view path,
                                   image::Version cuda) {
  const std::string release = cat("CUDA ", cuda.text(), " or older");
  if (builder == Builder::nvidia) return cat("install a release of ", product_of(package, path), " for ", release);
  if (builder == Builder::generated) return how_to_choose_compiler(path, release);
  return cat("install ", build_of(package), " made with ", release);
}

std::string how_to_get_older_major(Builder builder, const std::optional<std::string>& package, std::string_view path,
                                   int major) {
  if (builder == Builder::generated) return how_to_choose_compiler(path, cat("CUDA ", major));
  return "install " +
         (builder == Builder::nvidia ? release_for(package, path, major) : cat(build_of(package), " for CUDA ", major));
}

}  // namespace gpushim::rules
