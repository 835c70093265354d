#include "isolated.h"

namespace gpushim::journal {
namespace {

Finding about(Severity severity, const std::string& file = "libk.so") {
  return {"no-kernel-image", severity, file + " has no code", "rebuild it", {{"file", file}, {"has", "sm_80"}}, file};
}

ISOLATED_TEST(Journal, ACauseIsPrintedOnceAndCounted) {
  set("print", "warning");
  EXPECT_NE(printed_by([] { record(about(Severity::warning)); }), "");
  EXPECT_EQ(printed_by([] { record(about(Severity::warning)); }), "");
  EXPECT_EQ(printed_by([] { record(about(Severity::note, "other.so")); }), "");
  EXPECT_EQ(recorded(), "warning no-kernel-image x2, note no-kernel-image");
}

ISOLATED_TEST(Journal, AWarningThatBecomesAnErrorPrintsOnlyWhatIsNew) {
  set("print", "warning");
  printed_by([] { record(about(Severity::warning)); });
  Finding worse = about(Severity::error);
  worse.details.push_back({"kernel", "store"});
  EXPECT_EQ(printed_by([&] { record(worse); }),
            "gpushim: error[no-kernel-image]: libk.so has no code\n  kernel:  store\n");
}

ISOLATED_TEST(Journal, ANoteThatBecomesAnErrorPrintsItAll) {
  set("print", "warning");
  record(about(Severity::note));
  EXPECT_FALSE(repeat("no-kernel-image", "libk.so", Severity::error));
  EXPECT_NE(printed_by([] { record(about(Severity::error)); }).find("has:     sm_80"), std::string::npos);
  EXPECT_TRUE(repeat("no-kernel-image", "libk.so", Severity::error));
}

ISOLATED_TEST(Journal, WhatIsNoLongerIgnoredIsNoLongerANote) {
  set("ignore", "no-kernel-image:libk*");
  record(about(Severity::error));
  EXPECT_TRUE(repeat("no-kernel-image", "libk.so", Severity::error));
  set("ignore", "");
  EXPECT_FALSE(repeat("no-kernel-image", "libk.so", Severity::error));
}

ISOLATED_TEST(Journal, AFloodOfNotesLeavesRoomForAnError) {
  for (int i = 0; i < 100; ++i) record(about(Severity::note, cat(i)));
  record(about(Severity::error));
  EXPECT_EQ(findings().size(), 65);
  EXPECT_EQ(take_errors().size(), 1);
  EXPECT_EQ(take_errors().size(), 0);
}

TEST(Journal, StrictEndsTheProcessAtAnErrorAlone) {
  const auto under_strict = [](Severity severity) {
    return status_of([&] {
      set("strict", "on");
      record(about(severity));
    });
  };
  EXPECT_EQ(under_strict(Severity::warning), 0);
  EXPECT_EQ(under_strict(Severity::error), strict_exit_status);
}

}  // namespace
}  // namespace gpushim::journal
