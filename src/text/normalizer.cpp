#include "text/normalizer.h"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <map>

#include "base/json.h"
#include "text/tokenizer_file.h"
#include "text/unicode_versions.h"
#include "text/utf8.h"

namespace hexcast::text {
namespace {

struct Form {
  std::string_view name;
  int options;
};

constexpr auto kForms = std::to_array<Form>({
    {"NFC", UTF8PROC_STABLE | UTF8PROC_COMPOSE},
    {"NFD", UTF8PROC_STABLE | UTF8PROC_DECOMPOSE},
    {"NFKC", UTF8PROC_STABLE | UTF8PROC_COMPOSE | UTF8PROC_COMPAT},
    {"NFKD", UTF8PROC_STABLE | UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT},
});

constexpr size_t kLongestDecomposition = 18;  // of U+FDFA
// utf8proc 2.8 takes this vowel for a final consonant, and loses it after a Hangul syllable.
constexpr char32_t kJungseongOYae = 0x11A7;

int combining_class(int32_t code) { return utf8proc_get_property(code)->combining_class; }

// utf8proc's own ordering takes quadratic time on a long run of marks.
void order_marks(std::vector<int32_t>& codes) {
  for (auto run = codes.begin(); run != codes.end();) {
    const auto end = std::find_if(run, codes.end(), [](int32_t code) { return combining_class(code) == 0; });
    if (!std::ranges::is_sorted(run, end, {}, combining_class)) {
      std::multimap<int, int32_t> by_class;
      for (auto mark = run; mark != end; ++mark) by_class.emplace(combining_class(*mark), *mark);
      for (const auto& mark : by_class) *run++ = mark.second;
    }
    run = end == codes.end() ? end : end + 1;
  }
}

std::string normalize(std::string_view text, utf8proc_option_t options) {
  std::string result;
  result.reserve(text.size());
  std::vector<int32_t> pending;
  const auto flush = [&] {
    if (pending.size() > 1) {
      order_marks(pending);
      pending.resize(static_cast<size_t>(utf8proc_normalize_utf32(pending.data(), std::ssize(pending), options)));
    }
    for (const int32_t code : pending) append_utf8(result, static_cast<char32_t>(code));
    pending.clear();
  };
  for_each_character(text, [&](char32_t code, std::string_view character) {
    if (code < 0x80) {  // never combines with what came before
      flush();
      pending.push_back(static_cast<int32_t>(code));
    } else if (code == kJungseongOYae || is_too_recent_to_normalize(code)) {
      flush();
      result += character;
    } else {
      std::array<int32_t, kLongestDecomposition> parts{};
      const auto count =
          utf8proc_decompose_char(static_cast<int32_t>(code), parts.data(), parts.size(), options, nullptr);
      pending.insert(pending.end(), parts.begin(), parts.begin() + count);
    }
  });
  flush();
  return result;
}

}  // namespace

Normalizer::Normalizer(const Json& settings) {
  for (const Json* step : steps_of(settings, "normalizers")) {
    const auto type = step->at("type").get<std::string>();
    const auto* form = std::ranges::find(kForms, type, &Form::name);
    if (form == kForms.end()) throw unsupported(fmt::format("the normalizer {}", type));
    const auto options = static_cast<utf8proc_option_t>(form->options);
    steps_.emplace_back([options](std::string_view text) { return normalize(text, options); });
  }
}

std::string Normalizer::apply(std::string_view text) const {
  std::string result(text);
  for (const auto& step : steps_) result = step(result);
  return result;
}

}  // namespace hexcast::text
