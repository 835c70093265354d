#include "preload/core/report.h"

#include <map>

#include "base/environment_copy.h"
#include "base/shield.h"
#include "base/text.h"
#include "model/findings/identity.h"
#include "model/options/current.h"
#include "preload/core/configure.h"
#include "preload/driver/attach.h"
#include "preload/driver/state.h"
#include "preload/guard.h"
#include "preload/journal/journal.h"
#include "preload/loader/address_map.h"
#include "preload/loader/core_object.h"

namespace gpushim::core {
namespace {

std::string_view driver_coverage(const driver::Status& status) {
  if (status.path.empty()) return "not-loaded";
  if (status.hooked == 0) return "unhooked";
  return status.missed_start ? "late" : "hooked";
}

Fields coverage(const driver::Status& status) {
  const bool enabled = options().enabled;
  const driver::Activity activity = driver::activity();
  std::vector<std::string> gaps = journal::gaps();
  if (!enabled) gaps = {"GPUSHIM=off: nothing is watched"};
  if (const int unseen = enabled ? loader::unseen_objects() : 0) {
    gaps.push_back(cat(unseen, " libraries were loaded without calling the load hook, and are not checked yet"));
  }
  if (status.loaded_first() && driver::initialised_in() == 0) {
    gaps.emplace_back("the driver was loaded before gpushim; pointers that were taken then are not watched");
  }
  if (status.has_log == false && !options().locate) {
    gaps.emplace_back(
        "this driver has no error log (CUDA 12.9 added it), so failed launches and kernel faults go unseen");
  }
  if (enabled && !children_are_watched())
    gaps.emplace_back("spawned children are not watched; `children` changes that");
  if (internal_failures != 0) gaps.push_back(cat("gpushim failed inside ", internal_failures.load(), " times"));
  return {{"enabled", enabled},
          {"preloaded", loader::core_at_start_up()},
          {"driver", driver_coverage(status)},
          {"hooked_functions", status.hooked},
          {"driver_log", status.has_log.value_or(false)},
          {"children", children_are_watched()},
          {"contexts", activity.contexts},
          {"streams", activity.streams},
          {"gaps", gaps}};
}

Value::List devices() {
  const auto used = driver::activity().devices_used;
  Value::List list;
  for (const driver::Device& device : driver::known_devices()) {
    list.emplace_back(Fields{{"index", device.index},
                             {"name", device.shown_name()},
                             {"uuid", device.uuid},
                             {"arch", cat("sm_", device.arch)},
                             {"used", used.contains(device.index)}});
  }
  return list;
}

// "3 native, 1 jit on sm_90"
std::string summarise_images(const Value& images) {
  std::map<std::string, int> counts;
  for (const Value& image : images.items()) {
    const Value verdicts = image["verdicts"];
    for (const auto& [arch, verdict] : *verdicts.as<Fields>()) ++counts[cat(verdict.text(), " on ", arch)];
  }
  std::vector<std::string> parts;
  parts.reserve(counts.size());
  for (const auto& [what, count] : counts) parts.push_back(cat(count, ' ', what));
  return parts.empty() ? "none seen" : join(parts);
}

std::string overview_of(const Value& report) {
  std::string out;
  const auto line = [&](std::string_view label, const std::string& text) {
    out += cat("  ", label, ':', std::string(11 - label.size(), ' '), printable(text), '\n');
  };
  const Value covered = report["coverage"];
  const Value driver = report["driver"];
  out = cat("gpushim ", report["version"].text(), " in process ", report["pid"].text(), '\n');
  const std::string version = driver["cuda"].text();
  line("driver", driver["file"].text().empty() ? "not loaded"
                                               : cat(driver["file"].text(), version.empty() ? "" : ", CUDA " + version,
                                                     ", ", covered["driver"].text()));
  for (const Value& device : report["devices"].items()) {
    line("GPU " + device["index"].text(), cat(device["name"].text(), ", ", device["arch"].text()));
  }
  line("created", cat("contexts ", covered["contexts"].text(), ", streams ", covered["streams"].text()));
  line("images", summarise_images(report["images"]));
  line("allocator", report["allocator"]["name"].text());
  for (const Value& gap : covered["gaps"].items()) line("not seen", gap.text());
  const Value::List findings = report["findings"].items();
  line("findings", findings.empty() ? "none" : cat(findings.size()));
  out.pop_back();
  return out;
}

}  // namespace

Value::List all_with_text(const std::vector<Fields>& findings) {
  Value::List list;
  for (const Fields& record : findings) list.emplace_back(with_text(record));
  return list;
}

Fields report() {
  sys::refresh_environment();
  contained([] { driver::complete_device_list(); });
  Fields fields = {{"schema", schema}, {"version", GPUSHIM_VERSION}, {"core", loader::core_path()}};
  add_identity(fields);
  for (const auto guard : guards::all) {
    if (options().enabled) contained([&] { guard().investigate(); });
    guard().describe(fields);
  }
  const driver::Status status = driver::status();
  const Value version = status.version ? Value(status.version->text()) : Value();
  fields.insert(fields.end(),
                {{"driver", status.path.empty() ? Value() : Fields{{"file", status.path}, {"cuda", version}}},
                 {"devices", devices()},
                 {"coverage", coverage(status)},
                 {"options", shown_options()},
                 {"findings", all_with_text(journal::findings())}});
  std::string text = overview_of(fields);
  fields.push_back({"overview", text});
  for (const Value& finding : field(fields, "findings").items()) text += cat('\n', finding["text"].text());
  fields.push_back({"text", text});
  return fields;
}

}  // namespace gpushim::core
