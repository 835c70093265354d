// The explainer reads the dump. This adds what only the job knows: the file that the kernel came from.

#include "preload/locate/verdict.h"

#include <sys/stat.h>

#include "base/deadline.h"
#include "base/text.h"
#include "preload/caller.h"
#include "preload/driver/state.h"
#include "preload/explainer/client.h"
#include "preload/explainer/seccomp.h"
#include "preload/journal/journal.h"
#include "preload/locate/owners.h"

namespace gpushim::guards {
namespace {

// The search loads zstd, which waits for ever if another thread holds the loader's lock.
std::vector<KernelOwner> owners_in_time(const std::string& symbol) {
  const auto owners = std::make_shared<std::vector<KernelOwner>>();
  const auto search = [owners, symbol] { *owners = owners_of_kernel(symbol); };
  return !symbol.empty() && run_within(std::chrono::seconds(5), search) == Completion::finished
             ? *owners
             : std::vector<KernelOwner>();
}

// Returns the facts with which the explainer can name the package, and fit the advice to it.
Facts add_owner(Finding& finding) {
  const std::vector<KernelOwner> owners = owners_in_time(finding.detail("kernel_symbol"));
  KernelOrigin origin{"", "", loaded_frameworks()};
  if (owners.size() == 1) {
    const auto& [path, place] = owners[0];
    name_source(finding, path, place);
    (only_passed_through(path, place) ? origin.passed_by : origin.file) = path;
    return facts_of(origin);
  }
  if (owners.empty()) return finding.code == "kernel-fault" && origin.frameworks.jax ? facts_of(origin) : Facts();
  std::vector<std::string> paths;
  paths.reserve(owners.size());
  for (const KernelOwner& owner : owners) paths.push_back(owner.path);
  set_field(finding.details, {"where", "in one of these, which each have a kernel of that name: " + join(paths)});
  set_field(finding.details, {"files", paths});
  return {};
}

}  // namespace

bool record_dump(int dump, const std::map<int, int>& buses) {
  struct stat file {};
  DriverAbort abort{fstat(dump, &file) == 0 && file.st_size != 0, driver::devices_in_use(), {}};
  for (const driver::Device& device : abort.devices)
    abort.buses.push_back(buses.contains(device.index) ? std::optional(buses.at(device.index)) : std::nullopt);

  explainer::accept_seccomp_risk();  // the process is about to abort
  explainer::Answers answers = explainer::ask({{"", facts_of(abort)}}, dump);
  if (answers.failure && abort.has_dump) {
    Finding plain = aborted_by_fault("the driver took a core dump");
    explainer::note_failure(plain.details, *answers.failure);
    answers.findings = {{plain}};
  }
  if (answers.findings.empty() || answers.findings[0].empty()) return false;
  Finding& finding = answers.findings[0][0];
  finding.cause = "dump";  // it says more than a context-dead that the driver's log has already led to
  Facts facts = add_owner(finding);
  return journal::record_last_words(std::move(finding), std::move(facts));
}

}  // namespace gpushim::guards
