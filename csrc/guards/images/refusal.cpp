#include "guards/images/refusal.h"

#include <algorithm>

#include "base/text.h"
#include "driver/errors.h"
#include "driver/state.h"
#include "elf/file.h"
#include "image/advice.h"
#include "image/fatbin.h"
#include "journal/journal.h"
#include "system/files.h"
#include "system/packages.h"

namespace gpushim::guards {
namespace {

using image::Fit;

// Without a context the call concerns every device, and the one that does not suit the image is to blame.
driver::Device refusing_device(const image::Image& refused) {
  if (const auto current = driver::device_at(driver::current_device())) return *current;
  const auto devices = driver::status().devices;
  const auto misfit = std::ranges::find_if(
      devices, [&](const driver::Device& device) { return !is_usable(fit(refused, driver::target_of(device))); });
  return misfit != devices.end() ? *misfit : devices.empty() ? driver::Device{0, "unknown", "", 0} : devices[0];
}

// Nothing when the image itself is at fault.
std::optional<Fit> reason_for(const Refusal& refusal, const image::Target& target) {
  switch (refusal.result) {
    case driver::no_binary_for_gpu:
      return Fit::wrong_arch;
    case driver::unsupported_ptx_version:
      return Fit::ptx_too_new;
    case driver::jit_compiler_not_found:
    case driver::jit_compilation_disabled:
      return Fit::jit_disabled;
    case driver::invalid_ptx:  // also the answer to sound PTX for a newer GPU
      return fit(refusal.what.image, target) == Fit::wrong_arch ? std::optional(Fit::wrong_arch) : std::nullopt;
    default:
      return std::nullopt;
  }
}

bool has_usable_kernels(const std::string& path, const image::Target& target) {
  const sys::MappedFile mapped(path);
  const elf::File file(mapped.bytes());
  const auto* section = file.find(".nv_fatbin");
  Bytes rest = section != nullptr ? file.contents(*section).value_or(Bytes()) : Bytes();
  while (const auto size = image::fatbin_size(rest)) {
    for (const image::Entry& entry : image::parse_fatbin(rest).entries) {
      // Linking through nvcc adds a fatbin without kernels.
      const auto is_empty = [&] {
        return entry.packing == image::Packing::none && image::kernel_names(entry.kind, entry.payload, 1).empty();
      };
      if (is_usable(fit(entry, target)) && !is_empty()) return true;
    }
    rest.remove_prefix(std::min(*size, rest.size()));
  }
  return false;
}

// "void k2::eval<k2::F>(int, k2::F)" becomes "k2::eval<…>": template arguments run to pages.
std::string short_name(std::string_view symbol) {
  const std::string full = demangle(symbol);
  constexpr std::string_view anonymous = "(anonymous namespace)";
  std::string name;
  int depth = 0;
  for (std::string_view rest = std::string_view(full).substr(full.starts_with("void ") ? 5 : 0); !rest.empty();
       rest.remove_prefix(1)) {
    if (depth == 0 && rest[0] == '(' && !rest.starts_with(anonymous)) break;
    if (depth == 0) name += rest[0] == '<' ? "<…>" : rest.substr(0, 1);
    depth += rest[0] == '<' ? 1 : rest[0] == '>' ? -1 : 0;
  }
  return name;
}

std::optional<std::string> kernel_of(const Refusal& refusal) {
  if (refusal.kernel != nullptr) return refusal.kernel;
  return first_kernel(refusal.data, refusal.what.place == Place::file ? refusal.what.owner.name.c_str() : nullptr);
}

Finding invalid_image(const Refusal& refusal, const image::Misfit& misfit) {
  const image::Image& refused = refusal.what.image;
  const bool in_memory = refusal.what.place == Place::memory;
  return {"invalid-image",
          Severity::error,
          cat("the driver refused a kernel image from ", file_name(misfit.file), " with ",
              driver::describe(refusal.result)),
          in_memory ? "clear the program's kernel cache, or correct the code that generates the image"
                    : "reinstall or rebuild the file",
          {{"file", misfit.file},
           {"package", misfit.package},
           {"has", refused.error.value_or(image::describe(refused.entries))},
           {"needs", refusal.result == driver::invalid_ptx ? "PTX that compiles" : "an intact fatbin, cubin or PTX"}}};
}

}  // namespace

void report_refusal(const Refusal& refusal) {
  const image::Image& refused = refusal.what.image;
  const driver::Device device = refusing_device(refused);
  const image::Target target = driver::target_of(device);
  const auto reason = reason_for(refusal, target);
  const Code code = reason ? image::code_for(*reason) : "invalid-image";
  const std::string file = refusal.what.owner.path();

  // NCCL's start-up asks for kernels that only newer GPUs have, and carries on without them.
  const bool may_be_optional = reason == Fit::wrong_arch && image::is_specialised(refused.entries);
  const std::string cause = image::cause_of(file, target);
  if (may_be_optional && journal::repeat(code, "optional " + cause, Severity::note)) return;
  const bool optional = may_be_optional && has_usable_kernels(file, target);
  if (!optional && journal::repeat(code, cause, Severity::error)) return;

  const image::Misfit misfit{file,
                             optional ? std::nullopt : sys::owning_package(file),
                             device.label(),
                             target,
                             refused.entries,
                             reason.value_or(Fit::unknown)};
  Finding finding = reason ? image::explain(misfit, Severity::error) : invalid_image(refusal, misfit);
  finding.cause = optional ? "optional " + cause : cause;
  if (optional) {
    finding.severity = Severity::note;
    finding.summary = cat(file_name(file), " asked for optional kernels that ", device.label(), " cannot run");
    finding.help = "nothing, as its other kernels run";
  }
  if (const auto kernel = kernel_of(refusal)) {
    finding.details.insert(finding.details.end(), {{"kernel", short_name(*kernel)}, {"kernel_symbol", *kernel}});
  }
  if (refusal.what.place == Place::memory)
    finding.details.push_back({"where", "in memory; that file's code loaded it"});
  finding.details.insert(
      finding.details.end(),
      {{"call", refusal.call}, {"error", refusal.result}, {"device", device.index}, {"gpu_uuid", device.uuid}});
  journal::record(std::move(finding));
}

}  // namespace gpushim::guards
