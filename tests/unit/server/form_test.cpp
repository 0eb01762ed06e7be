#include "server/http/form.h"

#include <gmock/gmock.h>

#include <random>

#include "base/json.h"
#include "server/api_error.h"

namespace hexcast::server {
namespace {

constexpr std::string_view kFormType = "multipart/form-data; Boundary=\"x-1\"";

std::string form_with(const std::string& file) {
  return "--x-1\r\ncontent-disposition: form-data; name=\"kinds[]\"\r\n\r\nsegment\r\n"
         "--x-1\r\nContent-Type: audio/wav\r\nContent-Disposition: form-data; filename=\"name=a\"; name=file\r\n\r\n" +
         file + "\r\n--x-1\r\nContent-Disposition: form-data; name=\"prompt\"\r\n\r\n\r\n--x-1--\r\n";
}

TEST(Form, AFileComesThroughByteForByte) {
  std::mt19937 random(1);
  constexpr std::string_view kLetters("\r\n-x\0\xFF", 6);
  for (int round = 0; round < 300; ++round) {
    std::string file(random() % 40, ' ');
    for (char& byte : file) byte = kLetters[random() % kLetters.size()];
    const OrderedJson expected{{"kinds", OrderedJson::array({"segment"})},
                               {"file", OrderedJson::binary({file.begin(), file.end()})},
                               {"prompt", ""}};
    ASSERT_TRUE(parse_form(kFormType, form_with(file)) == expected) << round;
  }
}

TEST(Form, OneThatIsCutOffIsRefused) {
  const std::string whole = form_with("sound");
  for (size_t size = 0; size + 2 < whole.size(); ++size)
    EXPECT_THROW(parse_form(kFormType, whole.substr(0, size)), ApiError) << size;
  EXPECT_THROW(parse_form("application/json", whole), ApiError);
}

TEST(Form, ADamagedOneIsReadOrRefused) {
  std::mt19937 random(2);
  int refused = 0;
  for (int round = 0; round < 2000; ++round) {
    std::string type(kFormType), body = form_with("sound");
    std::string& damaged = round % 8 == 0 ? type : body;
    damaged[random() % damaged.size()] = static_cast<char>(random());
    try {
      EXPECT_LE(parse_form(type, body).size(), 3);
    } catch (const ApiError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 100);
}

}  // namespace
}  // namespace hexcast::server
