// The core's state lasts as long as its process, so a test of it gets a process of its own.
#pragma once

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <functional>

#include "base/text.h"
#include "model/options/current.h"
#include "preload/journal/journal.h"
#include "preload/journal/output.h"
#include "preload/loader/core_object.h"

namespace gpushim {

inline void set(std::string_view flag, std::string_view value) {
  ASSERT_FALSE(change_options([&](Options& options) { return set_option(options, *option_flagged(flag), value); }));
}

// Returns the exit status, which is 0 unless `test` fails or exits.
inline int status_of(const std::function<void()>& test) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    set("print", "none");
    loader::core_at_start_up();  // which finds the scopes
    test();
    std::fflush(nullptr);
    _exit(testing::Test::HasFailure() ? 1 : 0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

#define ISOLATED_TEST(suite, name)                             \
  void suite##name();                                          \
  TEST(suite, name) { EXPECT_EQ(status_of(&suite##name), 0); } \
  void suite##name()

// "warning jit-only x2, error context-dead"
inline std::string recorded() {
  std::vector<std::string> parts;
  for (const Value finding : journal::findings()) {
    const std::string count = finding["count"].text();
    parts.push_back(cat(finding["severity"].text(), ' ', finding["code"].text(), count == "1" ? "" : " x" + count));
  }
  return join(parts);
}

inline Value last_finding() { return journal::findings().back(); }

// What `work` prints.
inline std::string printed_by(const std::function<void()>& work) {
  testing::internal::CaptureStderr();
  journal::note_start();
  work();
  return testing::internal::GetCapturedStderr();
}

}  // namespace gpushim
