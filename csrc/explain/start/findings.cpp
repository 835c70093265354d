#include "explain/start/findings.h"

#include "base/text.h"

namespace gpushim::rules {
namespace {

std::string version_or_unknown(const std::string& version) { return version.empty() ? "of unknown version" : version; }

// For a process that sees no GPU: how many it was given, if the cause lies in the node. Otherwise 0. `gpushim report`
// blames the node for these, so they are left out wherever the job could have hidden the GPUs itself.
int gpus_lost_to(const Diagnosis& diagnosis, const FailedStart& failure) {
  if (failure.selection() == sys::Selection::hidden) return 0;
  const auto granted = static_cast<int>(granted_numbers(failure.launcher).size());
  // Whatever runs the container gave it these nodes.
  if (diagnosis.cause == "container-lost-gpus") return granted > 0 ? granted : failure.machine.gpu_nodes;
  const bool lies_in_node = diagnosis.cause == "gpu-nodes-missing"
                                ? !failure.launcher.in_container
                                : diagnosis.blame == Blame::machine && !diagnosis.cause.empty();
  return lies_in_node ? granted : 0;
}

// Here the cause is the headline.
Finding explain_no_visible_device(Finding plain, const FailedStart& failure, const Diagnosis& diagnosis) {
  plain.summary = diagnosis.why;
  plain.help = diagnosis.help;
  for (const Field& detail : diagnosis.details) set_field(plain.details, detail);
  plain.details.push_back({"is_fault", diagnosis.blame != Blame::nobody});
  if (const int lost = gpus_lost_to(diagnosis, failure)) plain.details.push_back({"gpus_missing", lost});
  return plain;
}

}  // namespace

Finding explain_failed_start(Finding plain, const FailedStart& failure, const HostState& host) {
  const Diagnosis diagnosis = diagnose(failure, host);
  const bool is_mismatch = has_wrong_library(failure, host) && failure.call.result != driver::stub_library;
  if (is_mismatch) {
    set_field(plain.details, {"file", unless_empty(failure.call.driver_file)});
    plain.details.push_back({"found", cat("libcuda ", version_or_unknown(host.libcuda.version), ", kernel module ",
                                          version_or_unknown(failure.machine.module_version))});
  }
  if (failure.call.will_be_retried) {
    // Possibilities would be noise while the fault may still pass.
    if (!diagnosis.cause.empty()) plain.details.push_back({"why", diagnosis.why});
    return plain;
  }
  if (plain.code == "no-visible-device") return explain_no_visible_device(std::move(plain), failure, diagnosis);
  // A note keeps its code, by which the core counts its repeats.
  if (is_mismatch && plain.code != "driver-mismatch" && plain.severity != Severity::note) {
    plain.code = "driver-mismatch";
    plain.summary.insert(0, "libcuda does not match the kernel module: ");
  }
  return with_diagnosis(std::move(plain), diagnosis);
}

Finding with_diagnosis(Finding finding, const Diagnosis& diagnosis) {
  finding.help = diagnosis.help;
  set_field(finding.details, {"why", diagnosis.why});
  // The core sets this where it knows that the program brought the failure on itself.
  if (finding.detail("user_caused").empty())
    set_field(finding.details, {"user_caused", diagnosis.blame != Blame::machine});
  for (const Field& detail : diagnosis.details) set_field(finding.details, detail);
  if (diagnosis.cause != "gpu-trouble") return finding;
  return {"hardware-fault",
          Severity::error,
          cat("a GPU has a hardware fault (", finding.detail("troubles"), "): ", finding.summary),
          finding.help,
          finding.details,
          finding.cause};
}

}  // namespace gpushim::rules
