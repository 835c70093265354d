#include "model/options/options.h"

#include <gtest/gtest.h>

namespace gpushim {
namespace {

// The value as the core understands it, or "error".
std::string understood(std::string_view flag, std::string_view typed) {
  Options options;
  const OptionSpec& spec = *option_flagged(flag);
  return set_option(options, spec, typed) ? "error" : spec.show(options);
}

TEST(Options, TimesAsPeopleTypeThem) {
  for (const char* typed : {"90", "90s", " 90 S ", "1.5m", "1.5 min", "90000ms", "'90s'", "\"90 seconds\"\r", "090.0",
                            "1m30s", "1 minute, 30 seconds"}) {
    EXPECT_EQ(understood("retry", typed), "90000ms") << typed;
  }
  EXPECT_EQ(understood("retry", "1"), "1000ms");
  EXPECT_EQ(understood("retry", ".5"), "500ms");
  EXPECT_EQ(understood("retry", "Off"), "0ms");
  EXPECT_EQ(understood("retry", "yes"), "5000ms");
  EXPECT_EQ(understood("retry", "  "), "5000ms");
}

TEST(Options, BadTimesAreRefused) {
  for (const char* typed : {"-1", "s", ".", "1.2.3", "5 parsecs", "25h", "1e3", "nan", "1m30", "1,5m", "1 30s"}) {
    EXPECT_EQ(understood("retry", typed), "error") << typed;
  }
  EXPECT_EQ(understood("retry", std::string(400, '9')), "error");
}

TEST(Options, ListsAndSwitches) {
  EXPECT_EQ(understood("strict", "TRUE"), "on");
  EXPECT_EQ(understood("strict", "jit_only; Context-Dead,"), "jit-only,context-dead");
  EXPECT_EQ(understood("heal", "1"), "allocator,ptx,libraries");
  EXPECT_EQ(understood("heal", " Libraries; PTX"), "ptx,libraries");
  EXPECT_EQ(understood("heal", "allocator"), "allocator");
  EXPECT_EQ(understood("print", "Warnings"), "warning");
  EXPECT_EQ(understood("print", "0"), "none");
  EXPECT_EQ(understood("ignore", "jit-only late-attach : /My Libs/*, "), "jit-only,late-attach:/My Libs/*");
  EXPECT_EQ(understood("ignore", ":*.so"), "error");
  EXPECT_EQ(understood("log", "on"), "error");
  EXPECT_EQ(understood("log", "off"), "");
}

TEST(Options, ABadValueChangesNothing) {
  Options options;
  ASSERT_FALSE(set_option(options, *option_flagged("strict"), "jit-only"));
  EXPECT_TRUE(set_option(options, *option_flagged("strict"), "late-attach,nonsense"));
  EXPECT_EQ(option_flagged("strict")->show(options), "jit-only");
}

std::string advice_on(const char* entry) {
  std::vector<Finding> problems;
  read_options(entry, problems);
  return problems.empty() ? "" : problems[0].help;
}

TEST(Options, MisspeltNamesAreToldFromOthers) {
  EXPECT_EQ(advice_on("GPUSHIM_RETRIES=3"), "did you mean GPUSHIM_RETRY?");
  EXPECT_EQ(advice_on("GPUSHIM_LOG_DIR=/x"), "did you mean GPUSHIM_LOG?");
  EXPECT_EQ(advice_on("GPUSHIM_DISABLE=1"), "did you mean GPUSHIM?");
  EXPECT_EQ(advice_on("gpushim_heal=1"), "did you mean GPUSHIM_HEAL?");
  EXPECT_EQ(advice_on("GPUSHIM_SRTICT=1"), "did you mean GPUSHIM_STRICT?");
  for (const char* entry :
       {"GPUSHIM_HOME=/x", "GPUSHIM_LIB=/x", "GPUSHIM_DIR=/x", "GPUSHIM_PREFIX=/x", "GPUSHIM_PATH=/x",
        "GPUSHIM_LOADED=1", "GPUSHIM_LOGIN_NODE=1", "GPUSHIM_HEALTHCHECK=1", "GPUSHIM_RETYR=", "GPU=1", "GPUSHIM"}) {
    EXPECT_EQ(advice_on(entry), "") << entry;
  }
}

}  // namespace
}  // namespace gpushim
