#include "schema/sets.h"

#include <gmock/gmock.h>

#include <random>
#include <set>

#include "base/json.h"

namespace hexcast::schema {
namespace {

OrderedJson tagged_lists() {
  return OrderedJson::parse(
      R"({"items": {"anyOf": [{"$ref": "#/$defs/set"}, {"$ref": "#/$defs/list"}, {"$ref": "#/items"}, {"$ref": "#/none"}]},
    "$defs": {"set": {"properties": {"tag": {"const": 1}, "of": {"uniqueItems": true}}}, "list": {"properties": {"tag": {"const": 0}}}}})");
}

TEST(Sets, LoseTheirRepeatsInOrderAndListsKeepThem) {
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the test must repeat
  for (int round = 0; round < 200; ++round) {
    OrderedJson given, expected;
    for (int item = 0; item < 3; ++item) {
      const auto tag = random() % 2;
      std::vector<uint32_t> all(random() % 6), kept;
      std::set<uint32_t> seen;
      for (uint32_t& value : all) {
        value = random() % 3;
        if (seen.insert(value).second || tag == 0) kept.push_back(value);
      }
      given.push_back({{"tag", tag}, {"of", all}});
      expected.push_back({{"tag", tag}, {"of", kept}});
    }
    EXPECT_EQ(without_repeats(given.dump(), tagged_lists()), expected.dump());
  }
}

TEST(Sets, AreNotToldFromOtherArraysInOneUnion) {
  const auto schema =
      OrderedJson::parse(R"({"anyOf": [{"type": "array", "uniqueItems": true}, {"prefixItems": [{}, {}]}]})");
  EXPECT_TRUE(mixes_sets(schema["anyOf"], schema));
  EXPECT_EQ(without_repeats("[3,3]", schema), "[3,3]");
}

TEST(Sets, CompareValuesAndLeaveOtherTextsAsTheyAre) {
  const OrderedJson schema{{"uniqueItems", true}};
  EXPECT_EQ(without_repeats(R"([1, 1.0, "A", "\u0041", {"a":1,"b":2}, {"b":2,"a":1}])", schema),
            R"([1,"A",{"a":1,"b":2}])");
  for (const std::string text : {"[ 1,\n 2.50 ]", "[1, 1, "}) EXPECT_EQ(without_repeats(text, schema), text);
}

}  // namespace
}  // namespace hexcast::schema
