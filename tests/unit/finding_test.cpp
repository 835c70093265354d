#include "model/findings/finding.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "base/text.h"

namespace gpushim {
namespace {

TEST(Finding, ReadsAsAHeadlineDetailsAndOneFix) {
  const Finding finding{"no-kernel-image",
                        Severity::error,
                        "libk.so has no code",
                        "rebuild it",
                        {{"has", "sm_80"}, {"error", 209}, {"package", "k2 1.24"}, {"file", "/lib/libk.so"}}};
  EXPECT_EQ(render(to_record(finding)),
            "gpushim: error[no-kernel-image]: libk.so has no code\n"
            "  file:    /lib/libk.so (package k2 1.24)\n"
            "  has:     sm_80\n"
            "  help:    rebuild it\n");
}

std::string lines_for(Code code, Fields details) {
  const std::string text = render(to_record({code, Severity::error, "", "", std::move(details)}));
  return text.substr(text.find('\n') + 1);
}

TEST(Finding, AnOldLogsWonAndLostArePrintedAsTheyWereStored) {
  Fields details = {{"winner", "/a"}, {"loser", "/b"}, {"loser_release", "9.1.0"}};
  EXPECT_EQ(lines_for("mixed-libraries", details), "  won:     /a\n  lost:    /b (9.1.0)\n");
  details.insert(details.end(), {{"won", "/a (1)"}, {"lost", "/b (2)"}});
  EXPECT_EQ(lines_for("mixed-libraries", details), "  won:     /a (1)\n  lost:    /b (2)\n");
}

TEST(Finding, AKernelFaultDoesNotRepeatTheKernelOfItsHeadline) {
  EXPECT_EQ(lines_for("kernel-fault", {{"kernel", "k"}}), "");
  EXPECT_EQ(lines_for("kernel-fault", {{"kernel", "k"}, {"signature", "k<2>"}}), "  kernel:  k<2>\n");
  EXPECT_EQ(lines_for("context-dead", {{"kernel", "k"}}), "  kernel:  k\n");
}

TEST(Finding, NeverTakesMoreThanTenLines) {
  Finding finding{"invalid-image", Severity::error, "a\nb", std::string(100000, 'x')};
  for (const char* name : {"file", "kernel", "symbol", "has", "found", "needs", "won", "lost", "why", "evidence"}) {
    finding.details.push_back({name, "c\nd"});
  }
  const std::string text = render(to_record(finding));
  EXPECT_EQ(std::ranges::count(text, '\n'), 10);
  EXPECT_LT(text.size(), 2000U);
}

TEST(Text, OnlyWellFormedUtf8PassesAsItIs) {
  EXPECT_EQ(valid_utf8("é€𝄞\n"), "é€𝄞\n");
  EXPECT_EQ(valid_utf8("\xc0\xaf"), "\\xc0\\xaf");                    // overlong
  EXPECT_EQ(valid_utf8("\xed\xa0\x80"), "\\xed\\xa0\\x80");           // a surrogate
  EXPECT_EQ(valid_utf8("\xf4\x90\x80\x80"), "\\xf4\\x90\\x80\\x80");  // beyond Unicode
  EXPECT_EQ(valid_utf8("a\xe2\x82"), "a\\xe2\\x82");                  // cut short
}

TEST(Value, JsonIsOneLineWithNoControlCharacters) {
  const Value value(Fields{{"a\"", Value::List{true, -1, Value()}}, {"b", "\\\n\x7f\xc2\x9b\xff"}});
  EXPECT_EQ(value.json(), R"({"a\"": [true, -1, null], "b": "\\\u000a\u007f\u009b\\xff"})");
}

}  // namespace
}  // namespace gpushim
