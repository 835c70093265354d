#include "preload/explainer/client.h"

#include <unistd.h>

#include <chrono>

#include "base/child.h"
#include "base/environment_copy.h"
#include "base/files.h"
#include "base/installation.h"
#include "base/json.h"
#include "base/shared.h"
#include "base/shield.h"
#include "base/text.h"
#include "preload/explainer/seccomp.h"
#include "preload/loader/core_object.h"

namespace gpushim::explainer {
namespace {

using Clock = std::chrono::steady_clock;

// A failure often has several findings, and the job must not wait for the same hang at each.
constexpr std::chrono::minutes rest_after_hang(1);

struct Rests {
  Clock::time_point explainer_until, nvml_until;
};
constinit Shared<Rests> rests;

// The job's, since the rules and NVML depend on them, but without its preloads and the loader's other switches.
std::vector<std::string> variables_for_child(std::string& preloads) {
  std::vector<std::string> variables = {"GPUSHIM=off"};  // the core may be in /etc/ld.so.preload
  const std::string entries = sys::copy_environment().value_or("");
  for (size_t at = 0; at < entries.size(); at = entries.find('\0', at) + 1) {
    std::string_view entry = string_at(entries, at);
    if (take_prefix(entry, "LD_PRELOAD=")) {
      preloads = entry;
    } else if (!starts_with_any(entry, {"LD_", "GPUSHIM="}) || entry.starts_with("LD_LIBRARY_PATH=")) {
      variables.emplace_back(entry);
    }
  }
  return variables;
}

// Nothing unless each question has its list of findings.
std::optional<Answers> read_answers(const Value& result, size_t questions) {
  Answers answers;
  for (const Value& records : result["answers"].items()) {
    std::vector<Finding>& findings = answers.findings.emplace_back();
    for (const Value& record : records.items()) {
      auto finding = from_record(record);
      if (!finding) return std::nullopt;
      findings.push_back(std::move(*finding));
    }
  }
  return answers.findings.size() == questions ? std::optional(std::move(answers)) : std::nullopt;
}

}  // namespace

Question question_about(const Finding& plain, Facts facts) {
  return {Value(to_message(plain)).json(), std::move(facts)};
}

Answers ask(std::vector<Question> questions, std::chrono::seconds deadline) {
  const std::string command = sys::find_command(loader::core_path());
  if (command.empty()) return {"the `gpushim` command is not installed with this libgpushim.so"};
  if (Error risk = risk_of_starting_child()) return {risk};
  const Rests resting = *rests.lock();
  if (Clock::now() < resting.explainer_until) return {command + " hung a moment ago"};

  Request request{getpid(), {}, Clock::now() < resting.nvml_until, std::move(questions)};
  const sys::Program program{{command, child_flag, "explain"}, variables_for_child(request.preloads)};
  const std::string input = wire::encode(Envelope{GPUSHIM_VERSION, wire::encode(request)});
  constexpr size_t max_complaint = 500;
  std::string complaint;
  const auto keep = [&](Bytes text) { complaint += text.substr(0, max_complaint - complaint.size()); };
  const sys::Reply reply = sys::run_exchange(program, {deadline, input, {keep, keep}});

  if (reply.error != 0) return {cat(command, " cannot be started: ", sys::error_text(reply.error))};
  if (reply.is_late) {
    rests.lock()->explainer_until = Clock::now() + rest_after_hang;
    return {cat(command, " did not answer in ", deadline.count(), " s")};
  }
  const Value result = parse_json(reply.result.value_or(""));
  if (result["nvml_is_stuck"].is_true() && !request.nvml_is_stuck)
    rests.lock()->nvml_until = Clock::now() + rest_after_hang;
  if (auto answers = read_answers(result, request.questions.size())) return std::move(*answers);
  return {cat(command, " ended without an answer", complaint.empty() ? "" : ": ", trim(complaint))};
}

Finding explained(Finding plain, const Question& question) {
  Error failure = "there is no memory for it";
  contained([&] {
    Answers answers = ask({question});
    if (!answers.failure) plain = std::move(answers.findings[0].at(0));
    failure = std::move(answers.failure);
  });
  if (failure) note_failure(plain.details, *failure);
  return plain;
}

void note_failure(Fields& details, const std::string& failure) {
  set_field(details, {"why", "not explained: " + failure});
  set_field(details, {"explained", false});
}

}  // namespace gpushim::explainer
