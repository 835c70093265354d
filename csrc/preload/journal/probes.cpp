#include "preload/journal/probes.h"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "base/json.h"
#include "base/shared.h"
#include "base/text.h"
#include "preload/explainer/client.h"
#include "preload/journal/family.h"
#include "preload/journal/journal.h"
#include "preload/journal/output.h"

namespace gpushim::journal {
namespace {

struct Probe {
  Code code;
  std::string cause;
  Question question;
};

constinit Shared<std::vector<Probe>> probes;

}  // namespace

void record_failure(const Finding& finding, Facts facts, bool is_probe) {
  if (!is_probe) return record(finding, std::move(facts));
  const Question question = explainer::question_about(finding, facts);
  probes.lock()->push_back({finding.code, finding.cause, question});
  post_to_parent(wire::encode(question));
  watch_exit();
  Finding note = finding;
  note.severity = Severity::note;
  // By this `gpushim report` knows the note and the parent's error for one cause.
  if (is_forked_child() && note.detail("parent_pid").empty()) note.details.push_back({"parent_pid", getppid()});
  record(std::move(note), std::move(facts));
}

bool repeat_failure(Code code, const std::string& cause, Severity severity, bool is_probe) {
  if (!is_probe) return repeat(code, cause, severity);
  const auto is_same = [&](const Probe& probe) { return probe.code == code && probe.cause == cause; };
  const bool stands = std::ranges::any_of(*probes.lock(), is_same);
  return stands && repeat(code, cause, Severity::note);
}

void drop_probes() {
  probes.lock()->clear();
  withdraw_posts();
}

std::vector<std::pair<Finding, Facts>> take_probes() {
  std::vector<Question> questions;
  for (Probe& probe : std::exchange(*probes.lock(), {})) questions.push_back(std::move(probe.question));
  withdraw_posts();
  for (const std::string& post : take_posts()) {
    if (auto question = wire::decode<Question>(post)) questions.push_back(std::move(*question));
  }
  std::vector<std::pair<Finding, Facts>> taken;
  std::set<std::string> causes;  // many workers post the same
  for (Question& question : questions) {
    auto finding = from_record(parse_json(question.plain).value_or(Value()));
    if (finding && causes.insert(cat(finding->code.name(), finding->cause)).second)
      taken.emplace_back(std::move(*finding), std::move(question.facts));
  }
  return taken;
}

}  // namespace gpushim::journal
