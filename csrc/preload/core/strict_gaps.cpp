#include "preload/core/strict_gaps.h"

#include <algorithm>

#include "base/text.h"

namespace gpushim::core {
namespace {

// A job that fails to load a library may be shown one of the first four, but by a command, once it has failed.
constexpr auto of_commands_alone = std::to_array<Code>(
    {"missing-library", "missing-symbol", "load-failed", "static-tls", "compiled-at-run-time", "bundled-compiler",
     "driver-too-new", "gpu-test-failed", "stale-rpath", "cpu-only-build", "unsupported-arch", "arch-not-covered",
     "host-compiler", "cxx-standard", "toolkit-mismatch", "build-failed", "suspect-node"});

}  // namespace

std::vector<Finding> strict_gaps(const Options& settings) {
  std::vector<Finding> gaps;
  for (const Code code : settings.strict_codes) {
    const auto add = [&](std::string_view reason, const char* help) {
      gaps.push_back({"unwatched",
                      Severity::warning,
                      cat("GPUSHIM_STRICT names ", code.name(), ", which ", reason),
                      help,
                      {{"variable", "GPUSHIM_STRICT"}},
                      std::string(code.name())});
    };
    if (std::ranges::count(of_commands_alone, code) != 0) {
      add("only gpushim's commands raise", "run such a command before the job, and check its exit status");
    } else if (code == "kernel-fault" && !settings.locate && !settings.strict_about("context-dead")) {
      add("this job reports as context-dead", "name context-dead too");
    }
  }
  return gaps;
}

}  // namespace gpushim::core
