#pragma once

#include <vector>

#include "graph/graph.h"

namespace hexcast {

// What a graph does with one of its inputs.
struct InputUse {
  enum Kind : uint8_t {
    kQuantity,  // a number of any size
    kIndex,     // into a table of `count` rows
    kMask,      // 0 or 1
    kBias,      // added to scores, to hide some of them
    kSetting,   // it has one value, or sizes a result
  };
  Kind kind = kQuantity;
  int64_t count = 0;
};
std::vector<InputUse> input_uses(const Graph& graph);

// Of generated quantities. Noise alone would miss what real signals do: their sums pile up, and they fall silent.
enum class Texture : uint8_t {
  kNoise,   // about normal. Masks hide nothing, and whole quantities are 1
  kWaves,   // a few tones over an offset, and a little noise
  kBlocks,  // flat patches from -1 to 1, with sharp edges
  kShares,  // uniform from 0 to 1
  kGaps,    // noise, of which a stretch is 0
};
inline constexpr int kTextures = 5;

// A tensor for each of the graph's inputs. Bytes are uniform, and indices are spread over their table. Beyond kNoise,
// masks hide some places, truths take both values, and whole quantities vary, above all around what they are compared
// with: the model may refuse those.
std::vector<Tensor> generate_inputs(const Graph& graph, uint64_t seed, Texture texture = Texture::kNoise);

}  // namespace hexcast
