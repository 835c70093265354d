#include "guards/images/refusal.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/environment.h"
#include "base/shared.h"
#include "base/text.h"
#include "driver/errors.h"
#include "driver/queries.h"
#include "driver/state.h"
#include "guards/images/loaded_code.h"
#include "image/advice.h"
#include "journal/journal.h"
#include "loader/object_files.h"
#include "system/files.h"

namespace gpushim::guards {
namespace {

using image::Fit;

// What the program can be expected to make of a refusal.
enum class Need { optional, needed, unknown };

constinit Shared<std::map<std::pair<loader::Fingerprint, std::string>, Need>> known_needs;

// Without a context the call concerns every GPU, and one that does not suit the image is to blame.
std::optional<int> refusing_device(const image::Image& refused) {
  if (const auto current = driver::current_device()) return current;
  std::vector<driver::Device> devices = driver::identify_all_devices();
  const std::set<int> used = driver::activity().devices_used;
  const auto suspicion = [&](const driver::Device& device) {
    return std::pair(!is_usable(fit(refused, driver::target_of(device))), used.contains(device.index));
  };
  const auto likeliest = std::ranges::max_element(devices, {}, suspicion);
  return likeliest != devices.end() ? std::optional(likeliest->index) : std::nullopt;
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
Need need_of(const HandedOver& what, const std::string& file, const image::Target& target) {
  const bool specialised = image::is_specialised(what.image.entries);
  if (what.place == Place::file || (what.place == Place::memory && !specialised)) return Need::needed;
  const std::pair key(what.owner.fingerprint, cat(image::cause_of(file, target), '\n', describe(what.image.entries)));
  if (const auto known = known_needs.lock(); known->contains(key)) return known->at(key);

  std::optional<bool> optional;
  sys::OpenFiles hosts_files;
  const Source source = read_loaded_code(what.owner, &hosts_files, {}, [&](const image::Library& library, bool) {
    optional = is_optional(what.image, library, target);
  });
  const bool eager = lower(trim(environment("CUDA_MODULE_LOADING"))) == "eager";
  if (source == Source::none) return specialised || eager ? Need::optional : Need::unknown;
  // In doubt a refusal counts, unless it is no sign that a kernel was wanted.
  const Need need = optional.value_or(eager) ? Need::optional : Need::needed;
  known_needs.lock()->emplace(key, need);
  return need;
}

bool is_still_on_disk(const HandedOver& what) {
  sys::OpenFiles hosts_files;
  return what.place == Place::file || loader::open_original(what.owner, &hosts_files) != nullptr;
}

std::optional<std::string> kernel_of(const Refusal& refusal) {
  if (refusal.kernel != nullptr) return refusal.kernel;
  return first_kernel(refusal.data, refusal.what.place == Place::file ? refusal.what.owner.name.c_str() : nullptr);
}

// The driver's word stands even where gpushim could not read the image, or learn which GPU it is.
Finding explain_refusal(const image::Subject& subject, const image::Image& refused, Fit reason) {
  Finding finding = explain(subject, {image::Verdict::unrunnable, reason, refused.entries}, Severity::error);
  for (Field& detail : finding.details) {
    const bool unknown_gpu = subject.target.arch == 0 && (detail.name == "arch" || detail.name == "needs");
    if (unknown_gpu || (detail.name == "why" && (refused.error || subject.target.arch == 0))) detail.value = {};
    if (detail.name == "has" && refused.error) detail.value = "not known: " + *refused.error;
  }
  if (subject.target.arch == 0) finding.help = "`gpushim scan` on the file says what this GPU needs";
  return finding;
}

Finding invalid_image(const HandedOver& what, driver::Result result, const image::Subject& subject) {
  const image::Image& refused = what.image;
  const bool in_memory = what.place == Place::memory;
  return {"invalid-image",
          Severity::error,
          cat("the driver refused a kernel image from ", file_name(subject.file), " with ", driver::describe(result)),
          in_memory ? "clear the program's kernel cache, or correct the code that generates the image"
                    : "reinstall or rebuild the file",
          {{"file", subject.file},
           {"package", subject.package},
           {"has", refused.error.value_or(image::describe(refused.entries))},
           {"needs", result == driver::invalid_ptx ? "PTX that compiles" : "an intact fatbin, cubin or PTX"}}};
}

}  // namespace

void report_refusal(const Refusal& refusal) {
  const image::Image& refused = refusal.what.image;
  const auto device = driver::name_device(refusing_device(refused));
  const image::Target target = driver::target_of(device.value_or(driver::Device()));
  const auto reason = reason_for(refusal, target);
  const Code code = reason ? image::code_for(*reason) : "invalid-image";
  const std::string file = refusal.what.owner.path();

  const Need need = reason == fit(refused, target) ? need_of(refusal.what, file, target) : Need::needed;
  const Severity severity = need == Need::optional ? Severity::note
                            : need == Need::needed ? Severity::error
                                                   : Severity::warning;
  const std::string cause = cat(need == Need::optional ? "optional " : "", image::cause_of(file, target));
  if (journal::repeat(code, cause, severity)) return;

  Finding extra{code, severity, {}, {}};
  if (const auto kernel = kernel_of(refusal)) image::name_kernel(extra, *kernel);
  if (refusal.what.place == Place::memory) extra.details.push_back({"where", "in memory; that file's code loaded it"});
  if (need == Need::unknown) {
    extra.details.push_back({"evidence", "its other kernels could not be read, and it may well do without these"});
  }
  extra.details.insert(extra.details.end(), {{"call", refusal.call}, {"error", refusal.result}});
  if (device) extra.details.insert(extra.details.end(), {{"device", device->index}, {"gpu_uuid", device->uuid}});

  // The journal may keep this, so it holds copies.
  const auto describe = [=, what = refusal.what, result = refusal.result](const std::optional<std::string>& package) {
    const image::Subject subject{file, package, device ? device->label() : "this GPU", target};
    Finding finding = reason ? explain_refusal(subject, what.image, *reason) : invalid_image(what, result, subject);
    finding.severity = severity;
    finding.cause = cause;
    if (need == Need::optional) {
      finding.summary = cat(file_name(file), " asked for optional kernels that ", subject.gpu, " cannot run");
      finding.help = "nothing, as its other kernels run";
    }
    finding.details.insert(finding.details.end(), extra.details.begin(), extra.details.end());
    return finding;
  };
  const bool names_package = need != Need::optional && is_still_on_disk(refusal.what);
  names_package ? journal::record_with_package(file, describe) : journal::record(describe(std::nullopt));
}

}  // namespace gpushim::guards
