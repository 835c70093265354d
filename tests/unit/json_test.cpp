#include "base/json.h"

#include <gtest/gtest.h>

namespace gpushim {
namespace {

TEST(Json, ReadsWhatItWrites) {
  const Value value = Fields{{"text", "a \"b\"\n\\ \x1b é"}, {"list", Value::List{1, -2, true, Value(), Fields()}}};
  EXPECT_EQ(parse_json(value.json()).value().json(), value.json());
}

TEST(Json, ReadsWhatPythonWrites) {
  EXPECT_EQ(parse_json(" {\"a\": [\"x\\ty\", \"caf\xe9\"]}\n").value()["a"].texts(),
            (std::vector<std::string>{"x\ty", "caf\xe9"}));
}

TEST(Json, RefusesWhatIsCutShortOrTooDeep) {
  const std::string whole = R"({"a": [1, "b\n", null]})";
  for (size_t size = 0; size < whole.size(); ++size) EXPECT_FALSE(parse_json(whole.substr(0, size))) << size;
  EXPECT_FALSE(parse_json(whole + "x"));
  EXPECT_FALSE(parse_json(std::string(1 << 20, '[')));
}

}  // namespace
}  // namespace gpushim
