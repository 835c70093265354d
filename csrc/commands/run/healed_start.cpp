#include "commands/run/healed_start.h"

#include <unistd.h>

#include "base/environment.h"
#include "base/files.h"
#include "commands/children/child.h"
#include "commands/heal/openings.h"
#include "commands/heal/plan.h"

namespace gpushim::commands {

Variables variables_for_healed_start(Context& context, const Options& options, const std::string& command) {
  if (!options.enabled || !options.heal_libraries) return {};
  const std::string preloads(environment("LD_PRELOAD"));
  const auto start = heal::start_of(contains(command, "/") ? command : find_program(command), preloads);
  const heal::Plan plan = start ? heal::plan_for(context, *start, heal::usual_trial_seconds) : heal::Plan();
  // The program is likely to die in the loader, before the core could say why.
  if (auto refusal = plan.refusal; refusal && options.print && *options.print <= Severity::warning &&
                                   !options.ignores(refusal->code, refusal->detail("file"))) {
    refusal->severity = Severity::warning;
    const Value record = to_record(*refusal);
    sys::write_all(STDERR_FILENO, options.json ? record.json() + '\n' : render(record, takes_colour(STDERR_FILENO)));
  }
  if (plan.repairs.empty()) return {};
  Value::List repairs;
  for (const Finding& repair : plan.repairs) repairs.emplace_back(to_message(repair));
  return {{"LD_PRELOAD", cat(preloads, ':', join(plan.preloads(), ":"))},
          {healed_start_variable, Value(Fields{{"preloads", preloads}, {"repairs", repairs}}).json()}};
}

}  // namespace gpushim::commands
