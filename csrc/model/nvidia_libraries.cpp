#include "model/nvidia_libraries.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace gpushim {
namespace {

// The first row that matches counts. A family's main library comes before its parts.
constexpr auto nvidia_libraries = [] {
  using enum NvidiaLibrary::Trait;
  return std::to_array<NvidiaLibrary>({
      {"cuda", driver},
      {"nvidia", driver},
      {"cudart", toolkit | numbered_as_cuda, "", "cuda-runtime"},
      {"cudadevrt", has_kernels},
      {"cublas", toolkit | has_kernels | numbered_as_cuda | entry_point | named_in_errors, "cuBLAS"},
      {"cublasLt", toolkit | part | numbered_as_cuda, "cuBLAS", "cublas"},
      {"cudnn", toolkit | has_kernels | entry_point | named_in_errors, "cuDNN"},
      {"cudnn_graph", toolkit | part | essential | in_jit_edition, "cuDNN"},
      {"cudnn_engines_runtime_compiled", toolkit | part | essential | in_jit_edition, "cuDNN"},
      {"cudnn_engines_tensor_ir", toolkit | part | in_jit_edition, "cuDNN"},
      {"cudnn_engines_precompiled", toolkit | part | essential, "cuDNN"},
      {"cudnn_heuristic", toolkit | part | essential, "cuDNN"},
      {"cudnn_ops", toolkit | part | essential, "cuDNN"},
      {"cudnn_ops_infer", toolkit | part | essential, "cuDNN"},
      {"cudnn_cnn", toolkit | part | essential, "cuDNN"},
      {"cudnn_cnn_infer", toolkit | part | essential, "cuDNN"},
      {"cudnn_*", toolkit | part, "cuDNN"},
      {"cufft", toolkit | has_kernels | entry_point | named_in_errors},
      {"cufftw", toolkit},
      {"cupti", toolkit | has_kernels},
      {"curand", toolkit | has_kernels | named_in_errors},
      {"cusolver", toolkit | has_kernels | entry_point | named_in_errors},
      {"cusolverMg", toolkit},
      {"cusparse", toolkit | has_kernels | entry_point | named_in_errors},
      {"npp*", toolkit | has_kernels},
      {"nvJitLink", toolkit, "nvJitLink"},
      {"nvjpeg", toolkit | has_kernels},
      {"nvrtc", toolkit},
      {"nvToolsExt", toolkit},
      {"cudss", add_on | has_kernels},
      {"cufile", add_on | has_kernels},
      {"cusparseLt", add_on},
      {"custatevec", add_on | has_kernels},
      {"cutensor", add_on | has_kernels},
      {"cutensorMg", add_on},
      {"cutensornet", add_on},
      {"nccl", add_on | has_kernels | named_in_errors, "NCCL"},
      {"nccl_static", has_kernels},
      {"nvcomp", add_on},
      {"nvinfer", add_on | has_kernels},
      {"nvinfer_plugin", add_on},
      {"nvonnxparser", add_on},
      {"nvshmem", has_kernels},
      {"nvshmem_host", add_on},
  });
}();

std::string_view library_stem(std::string_view path) {
  std::string_view name = file_name(path);
  return take_prefix(name, "lib") ? name.substr(0, name.find_first_of(".-")) : "";
}

bool starts_with_stem(std::string_view stem, const NvidiaLibrary& row) {
  const std::string_view own = row.stem;
  return stem.starts_with(own.substr(0, own.find('*')));
}

}  // namespace

NvidiaLibrary nvidia_library(std::string_view path) {
  const std::string_view stem = library_stem(path);
  for (const NvidiaLibrary& row : nvidia_libraries) {
    if (contains(row.stem, "*") ? starts_with_stem(stem, row) : stem == row.stem) return row;
  }
  return {};
}

NvidiaLibrary nvidia_soname(std::string_view path) {
  return file_name(path).starts_with(cat("lib", library_stem(path), ".so")) ? nvidia_library(path) : NvidiaLibrary();
}

std::vector<std::string_view> nvidia_stems_with(NvidiaLibrary::Trait trait) {
  std::vector<std::string_view> stems;
  for (const NvidiaLibrary& row : nvidia_libraries) {
    if (row.has(trait)) stems.emplace_back(row.stem);
  }
  return stems;
}

std::string_view main_stem_of(std::string_view family) {
  const auto* row = std::ranges::find(nvidia_libraries, family, &NvidiaLibrary::family);
  return row != nvidia_libraries.end() ? row->stem : "";
}

bool is_in_checked_family(std::string_view path) { return nvidia_soname(path).family[0] != '\0'; }

bool is_judged_by_release(std::string_view path) {
  return is_in_checked_family(path) && nvidia_soname(path).has(NvidiaLibrary::entry_point);
}

bool is_jit_edition(const std::vector<std::string>& parts) {
  return parts.size() >= 2 && std::ranges::all_of(parts, [](const std::string& part) {
           return nvidia_soname(part).has(NvidiaLibrary::in_jit_edition);
         });
}

bool has_nvidias_kernels(std::string_view path) {
  const std::string_view stem = library_stem(path);
  return std::ranges::any_of(nvidia_libraries, [&](const NvidiaLibrary& row) {
    // Others name their forks and plug-ins after NCCL, so it has no variants.
    return row.has(NvidiaLibrary::has_kernels) &&
           (stem.starts_with("nccl") ? stem == row.stem : starts_with_stem(stem, row));
  });
}

bool is_driver_library(std::string_view name) { return nvidia_library(name).has(NvidiaLibrary::driver); }

bool is_nvrtc(std::string_view name) {
  return library_stem(name).starts_with("nvrtc") && !contains(name, "builtins") && contains(name, ".so");
}

bool is_main_cudnn(std::string_view path) { return library_stem(path) == "cudnn" && !major_version_of(path).empty(); }

std::string_view soname_of(std::string_view path) {
  const std::string_view name = file_name(path);
  const size_t so = name.find(".so.");
  return so == name.npos ? name : name.substr(0, name.find('.', so + 4));
}

std::string_view major_version_of(std::string_view path) {
  const std::string_view soname = soname_of(path);
  return contains(soname, ".so.") ? soname.substr(soname.rfind('.') + 1) : "";
}

}  // namespace gpushim
