#include "explain/start/findings.h"

#include "base/environment.h"
#include "base/text.h"
#include "explain/start/grant.h"
#include "machine/driver_files.h"
#include "model/launcher.h"

namespace gpushim::rules {
namespace {

std::string failure_text(const FailedCall& call) {
  return cat(call.name, " failed", call.device ? cat(" on GPU ", *call.device) : "", " with ",
             driver::describe(call.result));
}

Finding about_call(Code code, Severity severity, std::string summary, const FailedCall& call) {
  return with_diagnosis(
      {code, severity, std::move(summary), "", {{"call", call.name}, {"error", call.result}, {"device", call.device}}},
      diagnose(call, sys::read_machine()));
}

std::string version_or_unknown(const std::string& version) { return version.empty() ? "of unknown version" : version; }

}  // namespace

Finding with_diagnosis(Finding finding, const Diagnosis& diagnosis) {
  finding.help = diagnosis.help;
  set_field(finding.details, {"why", diagnosis.why});
  set_field(finding.details, {"user_caused", diagnosis.blame != Blame::machine});
  for (const Field& detail : diagnosis.details) set_field(finding.details, detail);
  if (diagnosis.cause == "gpu-trouble") {
    finding.code = "hardware-fault";
    finding.severity = Severity::error;
    finding.summary = cat("a GPU has a hardware fault (", finding.detail("troubles"), "): ", finding.summary);
  }
  return finding;
}

Finding wrong_driver(const FailedCall& call) {
  const sys::Machine machine = sys::read_machine();
  const std::string& file = call.driver_file;
  if (call.result == driver::stub_library) {
    return with_diagnosis({"stub-driver",
                           Severity::error,
                           "the CUDA toolkit's stub was loaded in place of the driver, so every call fails with 34",
                           "",
                           {{"file", file}}},
                          diagnose(call, machine));
  }
  return with_diagnosis({"driver-mismatch",
                         Severity::error,
                         cat("libcuda does not match the kernel module: ", driver::describe(call.result)),
                         "",
                         {{"file", file},
                          {"found", cat("libcuda ", version_or_unknown(sys::driver_version_of(file)),
                                        ", kernel module ", version_or_unknown(machine.module_version))},
                          {"error", call.result}},
                         file},
                        diagnose(call, machine));
}

Finding no_visible_device(const FailedCall& call, const sys::Machine& machine) {
  const auto value = variable("CUDA_VISIBLE_DEVICES");
  const Diagnosis diagnosis = diagnose(call, machine);
  // Jobs that need no GPU probe for one too. It is an error only if something shows that this one was meant to have it.
  // A Jetson's GPU is for all its users, whereas a server's may be kept from some.
  const bool was_given_one = !sys::gpus_granted().empty() || (machine.gpu_nodes > 0 && sys::in_container()) ||
                             machine.platform == sys::Platform::jetson;
  const bool hidden = sys::select_gpus(value, machine) == sys::Selection::hidden;
  const bool meant = !hidden && (was_given_one || diagnosis.cause == "bad-selection");
  const bool is_fault = diagnosis.blame != Blame::nobody;
  Finding finding{"no-visible-device", is_fault && meant ? Severity::error : Severity::note, diagnosis.why,
                  diagnosis.help, diagnosis.details};
  finding.details.insert(finding.details.end(), {{"value", value}, {"error", call.result}, {"is_fault", is_fault}});
  if (const int lost = hidden ? 0 : gpus_lost_to(diagnosis, machine)) finding.details.push_back({"gpus_missing", lost});
  return finding;
}

Finding start_failed(const FailedCall& call) {
  Finding finding = about_call("start-failed", Severity::error, failure_text(call), call);
  // A later step also fails when the program only tries out a feature.
  if (call.stage != driver::Stage::init && finding.detail("cause").empty()) finding.severity = Severity::note;
  return finding;
}

Finding invalid_device(const FailedCall& call) {
  return about_call("invalid-device", Severity::note,
                    "the program asked for a GPU that it does not have: " + failure_text(call), call);
}

Finding fabric_error(const FailedCall& call) {
  return about_call("fabric-error", Severity::note, "the fabric between the GPUs is not usable: " + failure_text(call),
                    call);
}

}  // namespace gpushim::rules
