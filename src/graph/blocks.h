#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "graph/graph.h"

// A block is a fused op that reads the residual stream at input 0, mostly normed, and whose result is added to that
// stream. The quantizer, the planner and the runtime know a block only by its row in this table.
namespace hexcast {

class Expansion;

inline constexpr size_t kNoInput = SIZE_MAX;

// One of a block's matrices. The numbers are places among the node's inputs.
struct Projection {
  size_t weight;
  size_t bias = kNoInput;
  int group = 0;                // readers of one group get the same number of bits, and stand together in the table
  bool on_head_values = false;  // it writes or reads attention's values, which any rotation within a head leaves valid
  bool keeps_8_bits = false;    // it is small, and steers much
};

// An inner value whose channels can be rescaled without changing the block's result.
struct Rescaling {
  enum Undo : uint8_t { InRows, InColumns };

  std::string_view inner_name;
  size_t source;  // the input whose rows scale the channels
  size_t reader;  // the input that takes the inverse
  Undo undo;
};

// What a block keeps of each token, in that token's cell of the cache.
struct BlockState {
  enum Kind : uint8_t {
    None,
    KeysAndValues,  // of attention::Input and a HeadLayout
    History,        // one part, which a row reads of the `depth` tokens before it, as a short convolution does
    Borrowed,       // none: it attends to the keys and values of its attention::Source
    Recurrent,      // what a token adds to a RecurrentState; only position 0 has that in its cell
  };
  struct Part {
    std::string_view inner_name;
    int64_t width;
  };

  [[nodiscard]] int64_t width() const;

  Kind kind = None;
  std::vector<Part> parts;  // in their order in a cell
  int64_t depth = 0;
};

struct BlockInfo {
  Op op;
  std::span<const Projection> readers;  // of the stream
  Projection writer;                    // to the stream
  std::string_view writer_input;        // the inner value that the writer reads
  size_t linear_reader = kNoInput;      // a reader without a bias, whose rows scale that value and no state
  size_t activated_reader = kNoInput;   // set if that value is just activation(this reader) * the linear reader
  std::span<const Rescaling> rescalings;
  BlockState (*state)(const Graph& graph, const Node& node) = nullptr;
  // Writes it in plain ops, which is the oracle for its fast versions, and its form in a text encoder. Null if no
  // encoder has it.
  ValueId (*expand)(Expansion& expansion, const Node& node, const std::vector<ValueId>& inputs) = nullptr;
  size_t telling_input = kNoInput;  // this row of the table is only for nodes that have that input
};

bool is_block(Op op);
// Null if the node is no block.
const BlockInfo* find_block(const Node& node);
// Of a node that must be a block.
const BlockInfo& block_of(const Node& node);

// Of any node.
BlockState state_of(const Graph& graph, const Node& node);
// The weights of a block's readers, and then its writer's, but for those that keep 8 bits.
std::vector<ValueId> matrices_of(const Node& node);
// kAbsent for kNoInput.
inline ValueId input_of(const Node& node, size_t input) { return input == kNoInput ? kAbsent : node.inputs[input]; }

}  // namespace hexcast
