#include <gtest/gtest.h>

#include "model/facts.h"

namespace gpushim {
namespace {

FailedStart sample_failure() {
  FailedStart failure{{"cuInit", driver::Stage::init, 999, 3, {}, std::string("/caf\xe9/\0/libcuda.so.1", 20)}};
  failure.machine.refused_gpus = {{"/dev/nvidia0", EPERM}, {"/dev/nvidia1", EACCES}};
  failure.launcher.visible_devices = "";
  failure.confinement = {uint64_t{1} << 40, true};
  return failure;
}

TEST(Wire, KeepsEveryByteAndTellsEmptyFromUnset) {
  const FailedStart back = wire::decode<FailedStart>(wire::encode(sample_failure())).value();
  EXPECT_EQ(back.call.driver_file, sample_failure().call.driver_file);
  EXPECT_EQ(back.call.device, 3);
  EXPECT_EQ(back.call.device_count, std::nullopt);
  EXPECT_EQ(back.launcher.visible_devices, "");
  EXPECT_EQ(back.machine.refused_gpus.at(1).error, EACCES);
  EXPECT_EQ(back.confinement->address_limit, uint64_t{1} << 40);
}

TEST(Wire, RefusesBytesThatAreTooFewOrTooMany) {
  const std::string whole = wire::encode(sample_failure());
  for (size_t size = 0; size < whole.size(); ++size) EXPECT_FALSE(wire::decode<FailedStart>(whole.substr(0, size)));
  EXPECT_FALSE(wire::decode<FailedStart>(whole + ' '));
  EXPECT_FALSE(wire::decode<std::vector<std::string>>(wire::encode(SIZE_MAX)));
}

}  // namespace
}  // namespace gpushim
