#include "commands/selftest/staging.h"

#include "base/environment.h"
#include "base/text.h"
#include "commands/cli/output.h"

namespace gpushim::commands {
namespace {

void show_fault(const StagedFault& fault, const Outcome& bare, const Outcome& watched, std::string_view mark) {
  const Finding* finding = watched.finding(fault.code);
  say(cat("\n[", mark, "] ", fault.guard, ": ", fault.story));
  say(cat("  without gpushim: ", bare.ending(), ", with no explanation"));
  say(cat("  with gpushim:    ", watched.ending(),
          finding != nullptr ? ", and said" : cat("; no ", fault.code.name(), " arose")));
  if (finding != nullptr) say(indented(shown(*finding), 4));
}

int run_selftest(Context& context, const Arguments& arguments) {
  const Output output(arguments);
  if (!output.is_json()) say("Each fault is staged with a bundled stand-in driver or allocator. No GPU is used.");
  Value::List checks;
  size_t working = 0;
  size_t unstaged = 0;
  for (const StagedFault& fault : staged_faults) {
    // The user's own preloads, repairs and switches would change the faults.
    const Variables plain = {{"LD_PRELOAD", ""}, {"GPUSHIM_HEAL", fault.heal}, {"CUDA_DISABLE_PTX_JIT", "0"}};
    const Outcome bare = stage(context, fault, {30, false, plain});
    const Outcome watched = stage(context, fault, {30, true, plain});
    // If the fault did not occur as planned, the run says nothing about the guard.
    const bool is_staged =
        bare.status && !bare.was_stopped() && !watched.was_stopped() && (bare.status != 0) == fault.kills_bare;
    const bool passed =
        is_staged && (watched.status != 0) == fault.kills_watched && watched.finding(fault.code) != nullptr;
    unstaged += is_staged ? 0 : 1;
    working += passed ? 1 : 0;
    if (!output.is_json()) show_fault(fault, bare, watched, passed ? "ok" : is_staged ? "FAILED" : "not staged");
    checks.emplace_back(Fields{{"guard", fault.guard},
                               {"passed", passed},
                               {"staged", is_staged},
                               {"without", bare.ending()},
                               {"with", watched.ending()},
                               {"findings", to_records(watched.findings)}});
  }
  const bool any_failed = working + unstaged < staged_faults.size();
  if (output.is_json()) {
    // The faults are staged, so their findings are not this command's own.
    Output::print_json({}, {{"driver", "stand-in"}, {"checks", checks}});
  } else {
    say(cat('\n', working, " of ", staged_faults.size(), " guards work."));
    if (any_failed && variable("GPUSHIM")) say("The variable GPUSHIM is set, and may have turned them off.");
  }
  return exit_status(any_failed, unstaged == 0);
}

}  // namespace

Command selftest_command() {
  return {.name = "selftest",
          .summary = "show each guard working on this machine",
          .run = run_selftest,
          .flags = with_output_flags(),
          .epilogue = "It needs no GPU, and fails if a guard does not fire."};
}

}  // namespace gpushim::commands
