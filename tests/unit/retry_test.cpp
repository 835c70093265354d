// Time here is made up, so these wait for nothing.

#include "isolated.h"
#include "model/driver_errors.h"
#include "preload/guard.h"
#include "preload/retry/episodes.h"

namespace gpushim::guards {
namespace {

using namespace std::chrono_literals;
using driver::Clock;
using driver::Stage;

Failure busy(int device, Clock::duration time) { return {{Stage::context, device}, true, Clock::time_point(time)}; }

Clock::duration allowance(Episodes& episodes, const Failure& failure, bool several_gpus = true) {
  return episodes.join(failure, 10s, several_gpus).deadline - failure.time;
}

TEST(Episodes, TheOnlyGpuGetsTheWholeLimitOnceUntilItsStepSucceeds) {
  Episodes episodes;
  EXPECT_EQ(allowance(episodes, busy(0, 0s), false), 10s);
  EXPECT_EQ(allowance(episodes, busy(0, 4s), false), 6s);
  EXPECT_LT(allowance(episodes, busy(0, 1h), false), 0s);
  episodes.end(busy(0, 1h).step);
  EXPECT_EQ(allowance(episodes, busy(0, 1h), false), 10s);
}

TEST(Episodes, ProbingEightBusyGpusTakesOneLimitAndEachGetsSome) {
  Episodes episodes;
  Clock::duration now = 0s;
  for (int device = 0; device < 8; ++device) {
    const Clock::duration wait = allowance(episodes, busy(device, now));
    EXPECT_GT(wait, 0s);
    now += wait;
  }
  EXPECT_GT(now, 9s);
  EXPECT_LE(now, 10s);
}

TEST(Episodes, ABusyGpuTakesNothingFromAnotherStepOrAnotherKindOfFault) {
  Episodes episodes;
  EXPECT_EQ(allowance(episodes, busy(0, 0s)), 9s);
  EXPECT_EQ(allowance(episodes, {{Stage::context, 2}, false, Clock::time_point(9s)}), 9s);
  EXPECT_EQ(allowance(episodes, {{Stage::stream, 3}, true, Clock::time_point(9s)}), 9s);
  EXPECT_EQ(allowance(episodes, busy(4, 1h)), 9s);
}

TEST(Episodes, GpusThatFailTogetherWaitTogether) {
  Episodes episodes;
  EXPECT_EQ(allowance(episodes, busy(0, 0s)), 9s);
  EXPECT_EQ(allowance(episodes, busy(1, 1s)), 8s);
  episodes.cut_short(Clock::time_point(2s));
  EXPECT_EQ(allowance(episodes, busy(1, 2s)), 0s);
}

// Plays the driver's part: a context's creation gives `code` until `passes_at`.
class Starter {
 public:
  driver::Result create(int device, driver::Result code, Clock::duration passes_at = 24h) {
    const driver::Call call{"cuCtxCreate", 0, Stage::context, device};
    driver::Tries tries{.first_failed = now_, .now = now_, .latest = code};
    for (pauses.clear();; ++tries.count) {
      std::optional<Clock::duration> pause;
      retry().tried(call, tries, pause);
      if (!pause) break;
      pauses.push_back(*pause);
      tries.now = now_ += *pause + 1us;
      tries.previous = std::exchange(tries.latest, now_.time_since_epoch() < passes_at ? code : driver::success);
    }
    if (tries.latest == driver::success) retry().started(call);
    return tries.latest;
  }
  [[nodiscard]] Clock::duration elapsed() const { return now_.time_since_epoch(); }

  std::vector<Clock::duration> pauses;

 private:
  Clock::time_point now_;
};

ISOLATED_TEST(Retry, TriesAtOnceAndThenBacksOffUntilTheLimit) {
  Starter starter;
  EXPECT_EQ(starter.create(0, 999), 999);
  EXPECT_EQ(starter.pauses[0], 0s);
  for (size_t i = 1; i + 1 < starter.pauses.size(); ++i) {
    const Clock::duration full = std::min<Clock::duration>(10ms * (1 << i), 400ms);
    EXPECT_TRUE(starter.pauses[i] >= full / 2 && starter.pauses[i] <= full) << i;
  }
  EXPECT_EQ(std::chrono::round<std::chrono::milliseconds>(starter.elapsed()), 5s);
  EXPECT_EQ(recorded(), "warning retry-waiting, error retry-exhausted");
  starter.create(0, 999);
  EXPECT_TRUE(starter.pauses.empty());
}

ISOLATED_TEST(Retry, AGpuIsRetriedEvenWhenOthersHaveSpentAllTheTime) {
  Starter starter;
  starter.create(0, 46);
  EXPECT_EQ(starter.create(1, 46, starter.elapsed() + 1us), driver::success);
}

ISOLATED_TEST(Retry, ALastingCodeIsLeftAlone) {
  Starter starter;
  EXPECT_EQ(starter.create(0, 101), 101);
  EXPECT_TRUE(starter.pauses.empty());
  EXPECT_EQ(recorded(), "");
}

ISOLATED_TEST(Retry, OnlyAWaitOfASecondIsAnnounced) {
  set("print", "warning");
  Starter starter;
  const std::string brief = printed_by([&] { starter.create(0, 999, 900ms); });
  EXPECT_TRUE(brief.starts_with("gpushim: warning[retry-recovered]")) << brief;
  EXPECT_EQ(brief.find("retry-waiting"), std::string::npos);
  const std::string longer = printed_by([&] { starter.create(0, 999, starter.elapsed() + 3s); });
  EXPECT_TRUE(longer.starts_with("gpushim: warning[retry-waiting]")) << longer;
  EXPECT_EQ(longer.rfind("gpushim: "), 0);
}

}  // namespace
}  // namespace gpushim::guards
