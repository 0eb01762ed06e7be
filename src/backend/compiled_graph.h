#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "graph/tensor.h"

namespace hexcast {

// One input or output of a compiled graph. real = scale * (stored + offset).
struct Port {
  std::string name;
  std::string role;  // outside a language model, the name of the value that it carries
  // A layer, counted from 0: a cache port's own, or the first with a mask's window or with a table's angles.
  // -1 for a mask without a window, and for the graph's first table.
  int layer = -1;
  std::string dtype;
  Shape shape;
  float scale = 0;
  int32_t offset = 0;

  bool operator==(const Port&) const = default;
};

// The choices that a graph was lowered with, by name. One that is absent has its default.
using VariantChoices = std::map<std::string, int>;

// A graph inside a context binary, as the manifest describes it.
struct CompiledGraph {
  std::string name;
  int binary = 0;       // which of its target's binaries holds it
  int32_t tokens = 0;   // rows per call
  int32_t context = 0;  // cells that it attends to, its own rows included; 0 for the head
  int32_t shard = 0;    // counted from 0
  int32_t shards = 1;
  VariantChoices variant;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::optional<uint64_t> cycles;  // QNN's estimates, where it gives them
  std::optional<uint64_t> microseconds;
  int32_t size = 0;              // which of an ONNX model's sizes it is a part of; it then has no tokens or context
  bool verifies_drafts = false;  // it is a short call, whatever its tokens
};

}  // namespace hexcast
