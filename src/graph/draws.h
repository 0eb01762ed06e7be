#pragma once

#include <cstdint>

#include "base/random.h"
#include "graph/attributes.h"

namespace hexcast {

// One run of a model, on this thread. Within it a Random node gives the same numbers however often it is worked out,
// as it may be before several calls of the NPU. A scope inside another changes nothing.
class DrawScope {
 public:
  // `run` counts the model's runs from 0. A node with a seed draws by it alone, and any other by chance.
  explicit DrawScope(uint64_t run) : DrawScope(run, false) {}
  // Nothing is left to chance in it, so that two runs can be compared.
  [[nodiscard]] static DrawScope repeatable() { return {0, true}; }
  ~DrawScope();
  DrawScope(const DrawScope&) = delete;
  DrawScope& operator=(const DrawScope&) = delete;

  // For the Random node of these attributes. Outside any scope, each call is a first run.
  static Random generator(const Attributes& attributes);

 private:
  DrawScope(uint64_t run, bool is_repeatable);

  bool is_outermost_;
};

}  // namespace hexcast
