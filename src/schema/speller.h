#pragma once

#include <functional>
#include <map>

#include "base/json_fwd.h"
#include "schema/characters.h"
#include "text/chat/chat_format.h"

namespace hexcast::schema {

// The guide reads this byte, which UTF-8 lacks, after each fence. Only the rules for markup have it, so a fence always
// ends its string, whatever limits that has.
inline constexpr char kAfterFence = '\xFF';

// The rules in which the notations differ: strings, keys and constants.
class Speller {
 public:
  Speller(Grammar& grammar, std::string_view fence) : grammar_(grammar), fence_(fence) {}

  RuleId markup(std::string_view text) { return grammar_.literal(fenced(text)); }
  // A little white space, or none.
  RuleId gap();
  RuleId any_character(Quoting quoting);
  RuleId string(Notation notation, const std::function<RuleId(Quoting)>& inside);
  RuleId any_string(Notation notation);
  // One of the values. Only JSON may have arrays and objects among them.
  RuleId constant(Notation notation, const std::vector<OrderedJson>& values);
  // It is quoted only if it could not be read otherwise.
  RuleId bare_key(Notation notation, const std::string& name);
  RuleId any_bare_key();

 private:
  [[nodiscard]] std::string fenced(std::string_view text) const;

  Grammar& grammar_;
  std::string_view fence_;
  std::map<Quoting, RuleId> characters_;
};

}  // namespace hexcast::schema
