#include <gtest/gtest.h>

#include "explain/libraries/outcome.h"

namespace gpushim::rules {
namespace {

using enum LibraryTrouble::Outcome;

Finding missing(Fields details, Code code = "missing-library") {
  details.push_back({"needs", "libx.so.1"});
  return {code, Severity::error, "it is missing", "", details};
}

TEST(Outcome, ALoadIsACauseOnlyOnEvidence) {
  const FailedLoad plugin{"/app/libplugin.so", "", "", /*was_last=*/true};
  EXPECT_FALSE(is_cause_of_outcome(missing({}), plugin, failed));
  EXPECT_FALSE(is_cause_of_outcome(missing({}, "missing-symbol"), plugin, failed));
  EXPECT_TRUE(is_cause_of_outcome(missing({}, "static-tls"), plugin, failed));
  for (const char* sign : {"where", "winner", "found", "overwritten_by", "deleted_from"})
    EXPECT_TRUE(is_cause_of_outcome(missing({{sign, "/elsewhere"}}), plugin, failed)) << sign;
}

TEST(Outcome, OnlyALibraryThatTheGpuNeedsCountsByItsAbsence) {
  FailedLoad probe{"libx.so.1", "", "", /*was_last=*/true};
  EXPECT_FALSE(is_cause_of_outcome(missing({{"found", "libx.so.2"}}), probe, failed));
  probe.is_needed = true;
  EXPECT_TRUE(is_cause_of_outcome(missing({}), probe, failed));
  probe.was_last = false;
  EXPECT_FALSE(is_cause_of_outcome(missing({}), probe, ran_without_gpu));
  EXPECT_TRUE(is_cause_of_outcome(missing({{"found", "libx.so.2"}}), probe, ran_without_gpu));
  EXPECT_EQ(tied_to_outcome(missing({}), probe, ran_without_gpu).summary, "the job ran without its GPU: it is missing");
}

}  // namespace
}  // namespace gpushim::rules
