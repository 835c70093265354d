#include "guards/images/refusal.h"

#include <algorithm>
#include <map>

#include "base/shared.h"
#include "base/text.h"
#include "driver/errors.h"
#include "driver/state.h"
#include "elf/file.h"
#include "image/advice.h"
#include "journal/journal.h"
#include "system/files.h"
#include "system/packages.h"

namespace gpushim::guards {
namespace {

using image::Fit;

constinit Shared<std::map<std::string, bool>> optional_images;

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

// NCCL's start-up asks for kernels that only newer GPUs have, and carries on without them. Under eager loading the
// runtime asks for every fatbin of every library.
bool was_optional(const HandedOver& what, const std::string& file, const image::Target& target) {
  if (what.place != Place::embedded && !image::is_specialised(what.image.entries)) return false;
  const std::string key = cat(image::cause_of(file, target), '\n', image::describe(what.image.entries));
  if (const auto known = optional_images.lock(); known->contains(key)) return known->at(key);

  const sys::MappedFile mapped(file);
  image::Library library;
  library.read_sections(elf::File(mapped.bytes()));
  // In doubt a refusal counts, unless it is no sign that a kernel was wanted.
  const bool eager = lower(trim(environment("CUDA_MODULE_LOADING"))) == "eager";
  const bool optional = is_optional(what.image, library, target).value_or(eager);
  optional_images.lock()->emplace(key, optional);
  return optional;
}

std::optional<std::string> kernel_of(const Refusal& refusal) {
  if (refusal.kernel != nullptr) return refusal.kernel;
  return first_kernel(refusal.data, refusal.what.place == Place::file ? refusal.what.owner.name.c_str() : nullptr);
}

Finding invalid_image(const Refusal& refusal, const image::Subject& subject) {
  const image::Image& refused = refusal.what.image;
  const bool in_memory = refusal.what.place == Place::memory;
  return {"invalid-image",
          Severity::error,
          cat("the driver refused a kernel image from ", file_name(subject.file), " with ",
              driver::describe(refusal.result)),
          in_memory ? "clear the program's kernel cache, or correct the code that generates the image"
                    : "reinstall or rebuild the file",
          {{"file", subject.file},
           {"package", subject.package},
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

  const bool optional = reason == fit(refused, target) && was_optional(refusal.what, file, target);
  const std::string cause = cat(optional ? "optional " : "", image::cause_of(file, target));
  if (journal::repeat(code, cause, optional ? Severity::note : Severity::error)) return;

  const image::Subject subject{file, optional ? std::nullopt : sys::owning_package(file), device.label(), target};
  Finding finding = reason ? explain(subject, {image::Verdict::unrunnable, *reason, refused.entries}, Severity::error)
                           : invalid_image(refusal, subject);
  finding.cause = cause;
  if (optional) {
    finding.severity = Severity::note;
    finding.summary = cat(file_name(file), " asked for optional kernels that ", device.label(), " cannot run");
    finding.help = "nothing, as its other kernels run";
  }
  if (const auto kernel = kernel_of(refusal)) image::name_kernel(finding, *kernel);
  if (refusal.what.place == Place::memory)
    finding.details.push_back({"where", "in memory; that file's code loaded it"});
  finding.details.insert(
      finding.details.end(),
      {{"call", refusal.call}, {"error", refusal.result}, {"device", device.index}, {"gpu_uuid", device.uuid}});
  journal::record(std::move(finding));
}

}  // namespace gpushim::guards
