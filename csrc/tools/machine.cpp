#include "tools/machine.h"

#include "base/text.h"
#include "rules/driver_install.h"
#include "tools/child.h"
#include "tools/in_child.h"

namespace gpushim::tools {

Probe probe_machine(Context& context, double timeout) {
  Probe probe;
  if (auto absent = rules::check_driver_present()) {
    probe.findings = {std::move(*absent)};
    return probe;
  }
  const Outcome child = run_child(context, {context.command(), child_flag, "start"},
                                  {timeout, true, {{"GPUSHIM", "on"}, {"GPUSHIM_RETRY", "1s"}}});
  probe.findings = child.findings;
  if (child.status != 0) {
    probe.timed_out = !child.status;
    probe.findings.push_back({"gpu-test-failed",
                              Severity::error,
                              "a process that only starts CUDA " + child.ending(),
                              "have an administrator check `nvidia-smi`, and `dmesg` for Xid messages",
                              {{"evidence", unless_empty(child.last_words())}}});
    return probe;
  }
  const Value driver = field(child.answers, "driver");
  probe.driver_file = driver["file"].text();
  probe.cuda = image::Version::parse(driver["cuda"].text());
  for (const Value& device : field(child.answers, "devices").items()) {
    const int arch = image::entry_named(device["arch"].text()).value_or(image::Entry()).arch;
    probe.devices.push_back(
        {static_cast<int>(device["index"].number()), arch, device["uuid"].text(), device["name"].text()});
  }
  return probe;
}

}  // namespace gpushim::tools
