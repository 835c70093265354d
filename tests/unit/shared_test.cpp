#include "base/shared.h"

#include <gtest/gtest.h>
#include <sys/wait.h>

namespace gpushim {
namespace {

template <class State>
int value_in_child(State& state) {
  if (fork() == 0) _exit(*state.lock());
  int status = 0;
  wait(&status);
  return WEXITSTATUS(status);
}

TEST(Shared, AChildStartsAfreshUnlessToldToKeep) {
  static Shared<int> reset;
  static Shared<int, AfterFork::keep> kept;
  *reset.lock() = *kept.lock() = 7;
  EXPECT_EQ(value_in_child(reset), 0);
  EXPECT_EQ(value_in_child(kept), 7);
}

TEST(Shared, AChildThatInheritsTheLockNeitherHangsNorSeesAHalfMadeChange) {
  static Shared<int, AfterFork::keep> state;
  const auto held = state.lock();
  *held = 7;
  EXPECT_FALSE(state.try_lock());
  EXPECT_EQ(value_in_child(state), 0);
}

TEST(Shared, AThreadThatMeetsItsOwnLockFailsAndDoesNotHang) {
  static Shared<int> state;
  const auto held = state.lock();
  EXPECT_THROW(state.lock(), std::runtime_error);
}

}  // namespace
}  // namespace gpushim
