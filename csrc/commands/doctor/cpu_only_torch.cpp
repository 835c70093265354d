// A PyTorch without CUDA gives no error on a machine with a GPU. Most programs just choose the CPU.

#include <algorithm>

#include "base/files.h"
#include "base/text.h"
#include "commands/doctor/installed.h"

namespace gpushim::commands {
namespace {

// PyTorch's index whose builds suit the driver and every GPU.
std::string_view torch_index_for(const Probe& machine) {
  const auto [oldest, newest] = std::ranges::minmax(machine.devices, {}, &driver::Device::arch);
  const int cuda = machine.cuda ? machine.cuda->major : 12;
  if (cuda < 12) return "cu118";
  if (cuda >= 13 && oldest.arch >= 75) return "cu130";
  return newest.arch >= 100 ? "cu128" : "cu126";
}

std::string how_to_get_cuda_torch(const Installed& installed, const Probe& machine) {
  const auto torch = std::ranges::find(installed.wheels, "torch", &Wheel::name);
  const std::string installer = torch != installed.wheels.end() ? torch->installer : "";
  if (installer == "conda") return "run `conda install -c conda-forge pytorch-gpu`";
  // These are built for one PyTorch, and must change with it.
  Paths names = {"torch"};
  for (const std::string name : {"torchvision", "torchaudio"}) {
    if (std::ranges::count(installed.wheels, name, &Wheel::name) != 0) names.push_back(name);
  }
  return cat("run `", installer == "uv" ? "uv pip install --reinstall " : "pip install --force-reinstall ",
             join(names, " "), " --index-url https://download.pytorch.org/whl/", torch_index_for(machine), '`');
}

}  // namespace

std::optional<Finding> find_cpu_only_torch(const Installed& installed, const Probe& machine) {
  const Python& python = installed.python;
  if (!installed.has_gpu || !python.torch_is_cpu_only || sys::exists(python.torch + "/lib/libtorch_cuda.so")) {
    return std::nullopt;
  }
  // JAX's and TensorFlow's users choose this build for its data loaders, since it brings no second set of CUDA wheels.
  const auto has_wheel = [&](std::string_view start) {
    return std::ranges::any_of(installed.wheels, [&](const Wheel& wheel) { return wheel.name.starts_with(start); });
  };
  const bool is_intended = has_wheel("jax_cuda") || (has_wheel("tensorflow") && has_wheel("nvidia_cudnn"));
  return Finding{"cpu-only-build",
                 is_intended ? Severity::note : Severity::warning,
                 cat("PyTorch ", python.torch_version, " is a build without CUDA, so it cannot use this machine's ",
                     machine.devices[0].name),
                 how_to_get_cuda_torch(installed, machine),
                 {{"file", python.torch},
                  {"package", "torch " + python.torch_version},
                  {"evidence", "torch.version.cuda is None"}}};
}

}  // namespace gpushim::commands
