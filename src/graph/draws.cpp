#include "graph/draws.h"

#include <bit>
#include <optional>

namespace hexcast {
namespace {

struct Draw {
  uint64_t run;
  std::optional<uint64_t> chance;  // fetched when a node first needs it
};

thread_local std::optional<Draw> current_draw;

}  // namespace

DrawScope::DrawScope(uint64_t run, bool is_repeatable) : is_outermost_(!current_draw) {
  if (is_outermost_) current_draw = {run, is_repeatable ? std::optional<uint64_t>(0) : std::nullopt};
}

DrawScope::~DrawScope() {
  if (is_outermost_) current_draw.reset();
}

Random DrawScope::generator(const Attributes& attributes) {
  const DrawScope scope(0);
  Draw& draw = *current_draw;
  const bool has_seed = attributes.contains("seed");
  if (!has_seed && !draw.chance) {
    std::random_device device;
    draw.chance = uint64_t{device()} << 32 | device();
  }
  const uint64_t seed = has_seed ? std::bit_cast<uint64_t>(attribute(attributes, "seed")) : *draw.chance;
  std::seed_seq mixer{seed, seed >> 32, draw.run, static_cast<uint64_t>(integer_attribute(attributes, "stream"))};
  uint32_t halves[2];
  mixer.generate(std::begin(halves), std::end(halves));
  return Random(uint64_t{halves[0]} << 32 | halves[1]);
}

}  // namespace hexcast
