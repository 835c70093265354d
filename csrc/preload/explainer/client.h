// Has the `gpushim` executable explain this process's findings.
//
// Finding a cause means loading NVML and reading package lists, which can hang, crash or print. So the core only
// records facts, and a child process does the rest, under one deadline. Whatever becomes of the child, the job goes on.
#pragma once

#include <chrono>

#include "model/facts.h"

namespace gpushim::explainer {

struct Answers {
  Error failure;
  std::vector<std::vector<Finding>> findings = {};  // for each question, unless there is a failure
};

Question question_about(const Finding& plain, Facts facts);

// The job gets a SIGCHLD, so do not ask about a note unless somebody wants to see it. Never ask from a signal handler.
Answers ask(std::vector<Question> questions, std::chrono::seconds deadline = std::chrono::seconds(5));

// `plain` as the explainer words it, or else with the reason why it could not.
Finding explained(Finding plain, const Question& question);
inline Finding explained(const Finding& plain, Facts facts) {
  return explained(plain, question_about(plain, std::move(facts)));
}
void note_failure(Fields& details, const std::string& failure);

}  // namespace gpushim::explainer
