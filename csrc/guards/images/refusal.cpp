#include "guards/images/refusal.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/shared.h"
#include "base/text.h"
#include "driver/queries.h"
#include "driver/state.h"
#include "guards/images/loaded_code.h"
#include "journal/journal.h"
#include "loader/object_files.h"
#include "rules/driver_errors.h"
#include "rules/image_advice.h"
#include "system/files.h"

namespace gpushim::guards {
namespace {

using rules::Need;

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

Need need_of(const HandedOver& what, const std::string& file, const image::Target& target) {
  if (what.place == Place::file || (what.place == Place::memory && !rules::may_be_probe(what.image)))
    return Need::needed;
  const std::pair key(what.owner.fingerprint, cat(rules::cause_of(file, target), '\n', describe(what.image.entries)));
  if (const auto known = known_needs.lock(); known->contains(key)) return known->at(key);

  Need need = Need::unknown;
  sys::OpenFiles hosts_files;
  const Source source = read_loaded_code(what.owner, &hosts_files, {}, [&](const image::Library& library, bool) {
    need = rules::need_of_refused(what.image, &library, target);
  });
  if (source == Source::none) return rules::need_of_refused(what.image, nullptr, target);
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

}  // namespace

void report_refusal(const Refusal& refusal) {
  const image::Image& refused = refusal.what.image;
  const auto device = driver::name_device(refusing_device(refused));
  const image::Target target = driver::target_of(device.value_or(driver::Device()));
  const auto reason = rules::reason_for_refusal(refusal.result, refused, target);
  const Code code = reason ? rules::code_for(*reason) : "invalid-image";
  const std::string file = refusal.what.owner.path();

  const Need need = reason == fit(refused, target) ? need_of(refusal.what, file, target) : Need::needed;
  const Severity severity = need == Need::optional ? Severity::note
                            : need == Need::needed ? Severity::error
                                                   : Severity::warning;
  const std::string cause = cat(need == Need::optional ? "optional " : "", rules::cause_of(file, target));
  if (journal::repeat(code, cause, severity)) return;

  Finding extra{code, severity, {}, {}};
  if (const auto kernel = kernel_of(refusal)) rules::name_kernel(extra, *kernel);
  if (refusal.what.place == Place::memory) extra.details.push_back({"where", "in memory; that file's code loaded it"});
  if (need == Need::unknown) {
    extra.details.push_back({"evidence", "its other kernels could not be read, and it may well do without these"});
  }
  extra.details.insert(extra.details.end(), {{"call", refusal.call}, {"error", refusal.result}});
  if (device) extra.details.insert(extra.details.end(), {{"device", device->index}, {"gpu_uuid", device->uuid}});

  // The journal may keep this, so it holds copies.
  const auto describe = [=, what = refusal.what, result = refusal.result](const std::optional<std::string>& package) {
    const rules::Subject subject{file, package, device ? device->label() : "this GPU", target};
    Finding finding = reason ? explain_refusal(subject, what.image, *reason)
                             : explain_invalid(subject, what.image, result, what.place == Place::memory);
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
