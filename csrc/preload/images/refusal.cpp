#include "preload/images/refusal.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <set>

#include "base/files.h"
#include "base/shared.h"
#include "base/shield.h"
#include "base/text.h"
#include "formats/image/kernel_name.h"
#include "model/driver_errors.h"
#include "model/images/findings.h"
#include "model/images/ptx_repair.h"
#include "preload/driver/queries.h"
#include "preload/driver/state.h"
#include "preload/images/loaded_code.h"
#include "preload/journal/journal.h"
#include "preload/loader/object_files.h"

namespace gpushim::guards {
namespace {

using rules::Need;

// What the file that holds an image says of it.
struct Setting {
  Need need;
  rules::Builder builder;
};

constinit Shared<std::map<std::pair<loader::Fingerprint, std::string>, Setting>> known_settings;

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

Setting setting_of(const HandedOver& what, const std::string& file, const image::Target& target) {
  if (what.place == Place::file) return {Need::needed, rules::Builder::other};
  const rules::Builder by_name = rules::builder_of(file, {});
  const bool is_generated = only_passed_through(file, what.place);
  if (what.place == Place::memory && !rules::may_be_probe(what.image)) {
    return {Need::needed, is_generated ? rules::Builder::generated : by_name};
  }
  const std::pair key(what.owner.fingerprint, cat(rules::cause_of(file, target), '\n', describe(what.image.entries)));
  if (const auto known = known_settings.lock(); known->contains(key)) return known->at(key);

  Setting setting{Need::unknown, by_name};
  sys::OpenFiles hosts_files;
  const Source source = read_loaded_code(what.owner, &hosts_files, {}, [&](const LoadedCode& code) {
    setting = {rules::need_of_refused(what.image, &code.library, target),
               is_generated ? rules::Builder::generated : code.builder};
  });
  if (source == Source::none) return {rules::need_of_refused(what.image, nullptr, target), by_name};
  known_settings.lock()->emplace(key, setting);
  return setting;
}

bool is_still_on_disk(const HandedOver& what) {
  sys::OpenFiles hosts_files;
  return what.place == Place::file || loader::open_original(what.owner, &hosts_files) != nullptr;
}

// Why healing did not help PTX that is too new, or would not.
Error why_not_healed(const Refusal& refusal, const image::Target& target) {
  if (const Repair* repair = refusal.repair) {
    if (repair->replacement.data == nullptr) return repair->declined;
    return cat("as PTX ", repair->to.text(), " it does not compile: ", compilers_reason(*repair));
  }
  Error obstacle;
  with_given(refusal.source, Text::start,
             [&](const Given& given) { obstacle = rules::obstacle_to_linking(given.link_inputs, target); });
  return obstacle;
}

std::vector<std::string> kernels_in(const Refusal& refusal, Need need) {
  if (refusal.kernel != nullptr) return {std::string(refusal.kernel, strnlen(refusal.kernel, image::max_symbol_size))};
  // Healthy jobs meet the optional ones, and must not have a library loaded into them for that.
  CautiousUnpacker unpacker;
  return look_inside(refusal.source, need == Need::optional ? image::Unpack() : unpacker.as_function()).kernels;
}

Finding invalid_image(const HandedOver& what, const std::string& file, driver::Result result) {
  return {"invalid-image",
          Severity::error,
          cat("the driver refused a kernel image ", only_passed_through(file, what.place) ? "loaded by " : "from ",
              file_name(file), " with ", driver::describe(result)),
          what.place == Place::memory ? "clear the program's kernel cache, or correct the code that generates the image"
                                      : "reinstall or rebuild the file",
          {{"file", file},
           {"has", what.image.error.value_or(describe(what.image.entries))},
           {"needs", result == driver::invalid_ptx ? "PTX that compiles" : "an intact fatbin, cubin or PTX"}}};
}

void record_refusal(const Refusal& refusal, const std::optional<driver::Device>& device, const image::Target& target,
                    driver::Result result) {
  const image::Image& refused = refusal.what.image;
  const auto reason = rules::reason_for_refusal(result, refused, target);
  const std::string file = refusal.what.owner.path();
  // A driver takes a cubin from a later major version of CUDA for a damaged one.
  const int built_for = reason ? 0 : look_inside(refusal.source, {}).built_with.value_or(image::Version()).major;
  const bool is_later = target.driver && built_for > target.driver->major;
  const Code code = reason ? rules::code_for(*reason) : is_later ? Code("driver-too-old") : Code("invalid-image");

  const Setting setting = setting_of(refusal.what, file, target);
  const Need need = reason == fit(refused, target) ? setting.need : Need::needed;
  const Severity severity = need == Need::optional ? Severity::note
                            : need == Need::needed ? Severity::error
                                                   : Severity::warning;
  const std::string cause = cat(need == Need::optional ? "optional " : "", rules::cause_of(file, target));
  if (journal::repeat(code, cause, severity)) return;

  // The driver's word stands even where gpushim could not read the image, or learn which GPU it is.
  rules::UnfitCode unfit;
  unfit.subject = {file, {}, device ? device->label() : "this GPU", target, setting.builder};
  unfit.verdict = {image::Verdict::unrunnable, reason.value_or(image::Fit::unknown), refused.entries};
  unfit.damage = refused.error;
  if (is_later) unfit.built_for = built_for;
  const bool only_passed = only_passed_through(file, refusal.what.place);
  unfit.wants_package = need != Need::optional && !only_passed && is_still_on_disk(refusal.what);
  if (reason == image::Fit::ptx_too_new) unfit.subject.not_healed = why_not_healed(refusal, target);
  // The file itself may be built for any CUDA, or for none.
  if (only_passed) unfit.subject.name = cat("an image that ", file_name(file), " loaded");

  const bool is_invalid = !reason && !is_later;
  Finding finding = is_invalid ? invalid_image(refusal.what, file, result) : plain_finding(unfit, severity);
  finding.cause = cause;
  rules::name_kernels(finding, kernels_in(refusal, need));
  name_source(finding, file, refusal.what.place);
  if (need == Need::unknown) {
    finding.details.push_back({"evidence", "its other kernels could not be read, and it may well do without these"});
  }
  finding.details.insert(finding.details.end(), {{"call", refusal.call}, {"error", result}});
  if (device) finding.details.insert(finding.details.end(), {{"device", device->index}, {"gpu_uuid", device->uuid}});

  Facts facts;
  if (need == Need::optional) {
    finding.summary = cat(file_name(file), " asked for optional kernels that ", unfit.subject.gpu, " cannot run");
    finding.help = "nothing, as its other kernels run";
  } else if (!is_invalid) {
    facts = facts_of(unfit);
  } else if (unfit.wants_package) {
    facts = facts_of(OwnedFile{file});
  }
  journal::record(std::move(finding), std::move(facts));
}

}  // namespace

driver::Result report_refusal(const Refusal& refusal) {
  const auto device = driver::name_device(refusing_device(refusal.what.image));
  const image::Target target = driver::target_of(device.value_or(driver::Device()));
  driver::Result result = refusal.source.result;
  const bool repair_failed = refusal.repair != nullptr && refusal.repair->replacement.data != nullptr &&
                             refusal.repair->archs.contains(target.arch) && result != driver::jit_compiler_not_found;
  if (repair_failed) result = driver::unsupported_ptx_version;
  contained([&] { record_refusal(refusal, device, target, result); });
  return result;
}

}  // namespace gpushim::guards
