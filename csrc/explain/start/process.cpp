// Causes that lie in how this process is built or confined.

#include "base/text.h"
#include "explain/start/checks.h"

namespace gpushim::rules::start {

Answer shadow_gap(const Scene& scene) {
  if (!scene.confinement) return {};
  if (!scene.confinement->shadow_gap_is_protected) return ruled_out("AddressSanitizer's shadow gap");
  return shown(Blame::job, "AddressSanitizer has closed off its shadow gap, where the driver reserves its addresses",
               "add protect_shadow_gap=0 to ASAN_OPTIONS");
}

// cuInit takes no GPU memory to speak of, but reserves many gigabytes of addresses. A later step may lack either.
Answer address_limit(const Scene& scene) {
  if (!scene.confinement) return {};
  const auto limit = scene.confinement->address_limit;
  if (!limit) return ruled_out("a limit on the address space");
  const std::string size = cat(*limit >> 20, " MiB");
  if (scene.call.stage != driver::Stage::init) {
    return possible(cat("the limit of ", size, " on this process's address space"), "try with `ulimit -v unlimited`");
  }
  return shown(Blame::job,
               cat("the driver reserves far more addresses than memory, and this process may have only ", size),
               "lift the limit: `ulimit -v unlimited`, or the scheduler's limit on virtual memory");
}

Answer seccomp_filter(const Scene& scene) {
  const Confinement confinement = scene.confinement.value_or(Confinement());
  if (confinement.has_seccomp_filter == false) return ruled_out("a seccomp filter");
  if (confinement.refused_call.empty()) {
    return possible("a system call that a sandbox refuses", "`strace -f -Z` lists the system calls that fail");
  }
  return shown(Blame::job, cat("a seccomp filter refuses ", confinement.refused_call, ", which the driver needs"),
               cat("allow it in the seccomp profile of the ", scene.launcher.in_container ? "container, " : "",
                   "sandbox or service that runs this job"));
}

Answer unseen_fork(const Scene& scene) {
  if (!scene.call.driver_is_inherited) return ruled_out("a fork after CUDA had started");
  return possible("a fork after a parent had started CUDA unseen", "try the \"spawn\" start method");
}

}  // namespace gpushim::rules::start
