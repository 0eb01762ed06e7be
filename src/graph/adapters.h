#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"

// LoRA adapters that stay apart from a language model's matrices, so that each sequence can have its own. They are
// numbered from 1 in the order of their names, and 0 is the model without any.
namespace hexcast {

// Adds b a x to a matrix's product: a is [rank, inputs], and b [outputs, rank].
struct LowRank {
  ValueId a = kAbsent;
  ValueId b = kAbsent;
};

struct Adapters {
  enum class Factor : char { A = 'a', B = 'b' };
  // Of the constant that holds a factor. An adapter's name has no dot.
  static std::string constant_name(std::string_view adapter, Factor factor, std::string_view matrix);
  // Under which calibration records a x.
  static std::string inner_name(size_t input) { return "low_rank_" + std::to_string(input); }

  explicit Adapters(const Graph& graph);

  // An unknown name is an Error that lists the others.
  [[nodiscard]] int32_t number_of(std::string_view name) const;

  std::vector<std::string> names;
  std::map<ValueId, std::vector<LowRank>> factors;  // by matrix, then by number; kAbsent where it is not adapted
};

// A text's first token says which adapter reads the text. Texts for different adapters therefore share no start, and
// each adapter has its own attention sinks.
struct FirstToken {
  static FirstToken of(int32_t key, int64_t vocabulary) {
    return key < 0 ? FirstToken{key}
                   : FirstToken{static_cast<int32_t>(key % vocabulary), static_cast<int32_t>(key / vocabulary)};
  }
  // What stands in the text.
  [[nodiscard]] int32_t key(int64_t vocabulary) const;

  int32_t token = 0;
  int32_t adapter = 0;
};

}  // namespace hexcast
