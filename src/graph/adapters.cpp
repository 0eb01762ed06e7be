#include "graph/adapters.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/error.h"

namespace hexcast {
namespace {

constexpr std::string_view kFactorPrefix = "aux.lora.";

}  // namespace

std::string Adapters::constant_name(std::string_view adapter, Factor factor, std::string_view matrix) {
  return fmt::format("{}{}.{}.{}", kFactorPrefix, adapter, static_cast<char>(factor), matrix);
}

Adapters::Adapters(const Graph& graph) {
  std::set<std::string> found;
  for (const Value& value : graph.values()) {
    if (!value.name.starts_with(kFactorPrefix)) continue;
    found.insert(
        value.name.substr(kFactorPrefix.size(), value.name.find('.', kFactorPrefix.size()) - kFactorPrefix.size()));
  }
  if (found.empty()) return;
  names.assign(found.begin(), found.end());
  std::map<std::string, ValueId> constants;
  for (ValueId id = 0; id < std::ssize(graph.values()); ++id) {
    if (graph.value(id).is_constant() && graph.shape(id).size() == 2) constants[graph.value(id).name] = id;
  }
  for (const auto& [name, matrix] : constants) {
    for (size_t index = 0; index < names.size(); ++index) {
      const auto a = constants.find(constant_name(names[index], Factor::A, name));
      if (a == constants.end()) continue;
      const auto b = constants.find(constant_name(names[index], Factor::B, name));
      if (b == constants.end() || graph.width(a->second) != graph.width(matrix) ||
          graph.shape(b->second) != Shape{graph.shape(matrix)[0], graph.shape(a->second)[0]})
        throw Error(fmt::format("the adapter {} does not fit {}", names[index], name), "compile the model again");
      factors.try_emplace(matrix, names.size() + 1).first->second[index + 1] = {a->second, b->second};
    }
  }
}

int32_t Adapters::number_of(std::string_view name) const {
  if (name.empty()) return 0;
  const auto found = std::ranges::find(names, name);
  if (found != names.end()) return static_cast<int32_t>(found - names.begin()) + 1;
  throw UsageError(
      fmt::format("the model has no adapter called {:.80}", name),
      names.empty() ? "compile it with --lora NAME=ADAPTER" : fmt::format("use one of: {}", fmt::join(names, ", ")));
}

int32_t FirstToken::key(int64_t vocabulary) const {
  if (adapter == 0) return token;
  if (token < 0 || token >= vocabulary)
    throw Error("with an adapter, a text must start with a token", "put text before the picture");
  return static_cast<int32_t>(token + adapter * vocabulary);
}

}  // namespace hexcast
