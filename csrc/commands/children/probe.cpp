#include "commands/children/probe.h"

#include <algorithm>

#include "base/text.h"
#include "commands/children/child.h"
#include "commands/children/driver_caller.h"
#include "commands/children/in_child.h"
#include "commands/explainer/explainer.h"

namespace gpushim::commands {
namespace {

// The core explains a failed cuInit, but passes the queries around it by.
void note_failure(Context& context, Probe& probe, const std::string& call, driver::Result code,
                  const std::string& libcuda) {
  probe.code = code;
  probe.failure =
      code == no_such_function ? "libcuda has no " + call : cat(call, " failed with ", driver::describe(code));
  const auto explains = [&](const Finding& finding) {
    return finding.severity == Severity::error || finding.code == "no-visible-device";
  };
  if (std::ranges::any_of(probe.findings, explains)) return;
  Finding plain{"start-failed", Severity::error, probe.failure, {}, {{"call", call}, {"error", code}}};
  if (code == driver::stub_library) plain = stub_driver(libcuda, Severity::error);
  std::erase_if(probe.findings, [&](const Finding& finding) { return finding.code == plain.code; });
  probe.findings.push_back(
      Explainer(context).explained(plain, with_surroundings({call, driver::Stage::other, code, {}, {}, libcuda})));
}

}  // namespace

Finding not_checked(std::string summary, std::string help, Fields details) {
  return {"not-checked", Severity::warning, std::move(summary), std::move(help), std::move(details)};
}

bool judged_all(const std::vector<Finding>& findings) {
  return std::ranges::none_of(findings, [](const Finding& finding) {
    return finding.code == "not-checked" && finding.severity != Severity::note;
  });
}

Variables variables_for_start(double timeout) {
  const int retry_ms = std::clamp(static_cast<int>(timeout * 1000 / 4), 1, 1000);
  return {{"GPUSHIM", "on"}, {"GPUSHIM_RETRY", cat(retry_ms, "ms")}};
}

Finding child_failed(std::string_view task, const Outcome& child) {
  if (child.was_stopped()) {
    return not_checked(cat("the process that ", task, " was stopped from outside: it ", child.ending()),
                       "check the memory limit, and run doctor again");
  }
  return {"gpu-test-failed",
          Severity::error,
          cat("a process that only ", task, ' ', child.ending()),
          "have an administrator check `nvidia-smi`, and `dmesg` for Xid messages",
          {{"evidence", unless_empty(child.last_words())}}};
}

Probe probe_machine(Context& context, double timeout, Variables variables) {
  Probe probe;
  if (const auto absent = find_driver_absent()) {
    probe.findings = {Explainer(context).explained(no_driver(*absent, Severity::error), *absent)};
    return probe;
  }
  variables.merge(variables_for_start(timeout));
  const Outcome child = run_child(context, {context.command(), child_flag, "start"}, {timeout, true, variables});
  probe.findings = child.findings;
  if (child.status != 0) {
    probe.timed_out = !child.status;
    probe.findings.push_back(child_failed("starts CUDA", child));
    return probe;
  }
  const Value driver = field(child.answers, "driver");
  probe.driver_file = driver["file"].text();
  probe.cuda = image::Version::parse(driver["cuda"].text());
  if (const Value code = field(child.answers, "code"); !code.is_null()) {
    note_failure(context, probe, field(child.answers, "call").text(), static_cast<driver::Result>(code.number()),
                 field(child.answers, "libcuda").text());
  }
  for (const Value& device : field(child.answers, "devices").items()) {
    const int arch = image::entry_named(device["arch"].text()).value_or(image::Entry()).arch;
    probe.devices.push_back(
        {static_cast<int>(device["index"].number()), arch, device["uuid"].text(), device["name"].text()});
  }
  return probe;
}

}  // namespace gpushim::commands
