#include "samples/values.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <locale>
#include <sstream>

#include "base/error.h"
#include "graph/indexing.h"
#include "samples/conversion.h"
#include "samples/wording.h"

namespace hexcast {
namespace {

// Integers stay integers, since a double lacks some of them.
Tensor parse_numbers(std::string text, const std::string& flag) {
  std::ranges::replace_if(text, [](char letter) { return letter == ',' || letter == '[' || letter == ']'; }, ' ');
  std::vector<int64_t> wholes;
  std::vector<double> reals;
  std::istringstream words(lower_case(text));
  for (std::string word; words >> word;) {
    if (word == "true" || word == "false") word = std::to_string(word == "true" ? 1 : 0);
    int64_t whole = 0;
    const auto [end, fault] = std::from_chars(word.data(), word.data() + word.size(), whole);
    if (fault == std::errc() && end == word.data() + word.size()) wholes.push_back(whole);
    std::istringstream digits(word);
    digits.imbue(std::locale::classic());
    if (!(digits >> reals.emplace_back()) || !digits.eof() || !std::isfinite(reals.back())) {
      throw UsageError(fmt::format("{} has {:.40}, which is not a finite number", flag, word),
                       "give numbers, true or false, as in --value sr=16000");
    }
  }
  const Shape shape{std::ssize(reals)};
  return wholes.size() == reals.size() ? Tensor(DType::I64, shape, wholes) : Tensor(DType::F64, shape, reals);
}

Tensor value_for(const TensorSpec& input, const Tensor& numbers, const std::string& flag) {
  if (numbers.size() != 1 && numbers.size() != element_count(input.shape)) {
    throw UsageError(fmt::format("{} has {} numbers, but the input is {}", flag, numbers.size(), type_and_shape(input)),
                     "give one number for all of its elements, or one for each");
  }
  Tensor converted;
  try {
    converted = convert_for(input, numbers, flag);
  } catch (const Error&) {
    throw UsageError(fmt::format("{} does not fit the input, which is {}", flag, type_and_shape(input)),
                     "give a value of that type");
  }
  return numbers.size() == 1 ? expanded(converted.reshaped({}), input.shape) : converted.reshaped(input.shape);
}

}  // namespace

std::vector<Tensor> resolve_values(const Signature& signature, const std::vector<std::string>& value_flags) {
  std::vector<Tensor> values(signature.inputs.size());
  for (const std::string& text : value_flags) {
    const std::string flag = fmt::format("--value {:.200}", text);
    const size_t equals = text.rfind('=');
    if (equals == std::string::npos || equals + 1 == text.size()) {
      throw UsageError(flag + " lacks a name or a value", "write NAME=V, as in --value sr=16000");
    }
    const auto input = std::ranges::find(signature.inputs, text.substr(0, equals), &TensorSpec::name);
    if (input == signature.inputs.end()) {
      throw UsageError(flag + " names none of the model's inputs", "it takes " + list_tensors(signature.inputs));
    }
    Tensor& value = values[input - signature.inputs.begin()];
    if (value.present()) throw UsageError(fmt::format("--value names {} twice", input->name), "give it one value");
    value = value_for(*input, parse_numbers(text.substr(equals + 1), flag), flag);
  }
  return values;
}

}  // namespace hexcast
