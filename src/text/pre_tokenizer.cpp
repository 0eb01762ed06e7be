#include "text/pre_tokenizer.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string>

#include "base/json.h"
#include "text/byte_level.h"
#include "text/pattern.h"
#include "text/tokenizer_file.h"

namespace hexcast::text {
namespace {

constexpr size_t kMaxSteps = 128;  // each is a level of recursion

constexpr std::string_view kGpt2Words = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
// Digits alone follows Unicode 17 in `tokenizers`.
constexpr std::string_view kDigit = R"([\p{N}\x{11DE0}-\x{11DE9}\x{16FF4}-\x{16FF6}])";

// What becomes of the delimiters that a pattern finds.
struct Behaviour {
  std::string_view name;
  bool keeps_delimiters;
  bool (*joins)(bool left_is_delimiter, bool right_is_delimiter);
};

constexpr auto kBehaviours = std::to_array<Behaviour>({
    {"Removed", false, [](bool, bool) { return false; }},
    {"Isolated", true, [](bool, bool) { return false; }},
    {"MergedWithPrevious", true, [](bool left, bool right) { return !left && right; }},
    {"MergedWithNext", true, [](bool left, bool right) { return left && !right; }},
    {"Contiguous", true, [](bool left, bool right) { return left == right; }},
});

Behaviour behaviour_named(std::string_view name) {
  const auto* behaviour = std::ranges::find(kBehaviours, name, &Behaviour::name);
  if (behaviour == kBehaviours.end()) throw unsupported(fmt::format("the split behaviour {}", name));
  return *behaviour;
}

struct Split {
  Pattern pattern;
  Behaviour behaviour;
  bool inverted = false;

  void operator()(std::string_view text, const WordSink& sink) const {
    size_t word_begin = 0;
    size_t word_end = 0;
    bool last_was_delimiter = false;
    const auto end_word = [&] {
      if (word_end > word_begin && (behaviour.keeps_delimiters || !last_was_delimiter)) {
        sink(text.substr(word_begin, word_end - word_begin));
      }
      word_begin = word_end;
    };
    const auto add_part = [&](size_t end, bool is_delimiter) {
      if (!behaviour.joins(last_was_delimiter, is_delimiter)) end_word();
      word_end = end;
      last_was_delimiter = is_delimiter;
    };
    pattern.for_each_match(text, [&](size_t begin, size_t end) {
      if (begin > word_end) add_part(begin, inverted);
      add_part(end, !inverted);
    });
    if (word_end < text.size()) add_part(text.size(), inverted);
    end_word();
  }
};

Split read_split(const Json& step) {
  const Json& pattern = step.at("pattern");
  return {pattern.contains("String") ? Pattern::literal(pattern.at("String").get<std::string>())
                                     : Pattern::regex(pattern.at("Regex").get<std::string>()),
          behaviour_named(step.at("behavior").get<std::string>()), step.value("invert", false)};
}

void add_prefix_space(std::string_view text, const WordSink& sink) {
  sink(text.starts_with(' ') ? std::string(text) : " " + std::string(text));
}

void spell(std::string_view text, const WordSink& sink) { sink(spell_bytes(text)); }

}  // namespace

PreTokenizer::PreTokenizer(const Json& settings) {
  const auto steps = steps_of(settings, "pretokenizers");
  if (steps.size() > kMaxSteps) throw unsupported(fmt::format("over {} pre-tokenizers", kMaxSteps));
  int byte_levels = 0;
  for (const Json* step : steps) {
    const auto type = step->at("type").get<std::string>();
    if (type == "Split") {
      steps_.emplace_back(read_split(*step));
    } else if (type == "Digits") {
      const bool individual = step->at("individual_digits").get<bool>();
      steps_.emplace_back(Split{Pattern::regex(kDigit), behaviour_named(individual ? "Isolated" : "Contiguous")});
    } else if (type == "ByteLevel") {
      if (step->at("add_prefix_space").get<bool>()) steps_.emplace_back(add_prefix_space);
      if (step->value("use_regex", true))
        steps_.emplace_back(Split{Pattern::regex(kGpt2Words), behaviour_named("Isolated")});
      steps_.emplace_back(spell);
      ++byte_levels;
    } else {
      throw unsupported(fmt::format("the pre-tokenizer {}", type));
    }
  }
  if (byte_levels != 1) throw unsupported("BPE without exactly one ByteLevel pre-tokenizer");
}

void PreTokenizer::split_from(size_t step, std::string_view text, const WordSink& sink) const {
  if (step + 1 == steps_.size()) {
    steps_[step](text, sink);
  } else {
    steps_[step](text, [&](std::string_view part) { split_from(step + 1, part, sink); });
  }
}

}  // namespace hexcast::text
