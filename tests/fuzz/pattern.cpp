#include "text/pattern.h"

#include "fuzz/harness.h"
#include "text/utf8.h"

using namespace hexcast;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  return fuzz::run(data, size, [](std::string_view input) {
    // A pattern, a line feed and a text.
    text::require_utf8(input, "the input");
    const std::string_view pattern = input.substr(0, input.find('\n'));
    const std::string_view subject = input.substr(pattern.size());
    size_t done = 0;
    text::Pattern::regex(pattern).for_each_match(subject, [&](size_t begin, size_t end) {
      fuzz::require(done <= begin && begin <= end && end <= subject.size(), "matches are in order");
      fuzz::require(text::is_utf8(subject.substr(begin, end - begin)), "a match has whole characters");
      done = end;
    });
  });
}
