#pragma once

#include <map>

#include "backend/htp/run/executor.h"
#include "backend/recurrent_state.h"
#include "graph/layers.h"

namespace hexcast::htp {

// The host's share of the DeltaNet layers. A call has one sequence, and starts from a checkpoint. A short call leaves a
// new one only once it is full, and until then each call replays the tokens since the last. Spare rows cost nothing,
// the matrices are rounded less often, and a token is computed alike with and without drafts.
class NpuRecurrence {
 public:
  NpuRecurrence(const Graph& graph, const Layers& parts);

  [[nodiscard]] const std::shared_ptr<RecurrentStates>& states() const { return states_; }
  [[nodiscard]] static bool carries_state(const Port& port);

  // A call is `begin`, `write` for each input that carries state, `check` for each such output, and then `end`.
  void begin(std::span<const Row> rows, bool leaves_checkpoint);
  // The first row is flagged if the port cannot hold the state. No other port may share its buffer.
  void write(const Port& port, std::byte* out, std::vector<bool>& overflows);
  void check(const Port& port, const std::byte* output, std::vector<bool>& overflows);
  // Moves the sequence past the call's first `sound` rows.
  void end(size_t sound);

 private:
  // Where the matrices lie in a checkpoint, or the first token's part of the convolutions' inputs.
  [[nodiscard]] int64_t place_of(const Port& port) const;
  [[nodiscard]] const RecurrentLayer& layer_of(const Port& port) const {
    return states_->layers()[places_.at(port.layer)];
  }

  std::shared_ptr<RecurrentStates> states_;
  std::map<int, size_t> places_;  // by layer: among the recurrent ones
  std::span<const Row> rows_;
  Decoder::State start_;
  std::vector<float> folded_;            // equals `start_`, unless that is a checkpoint itself
  std::span<const float> before_;        // one or the other
  std::map<std::string, bool> written_;  // the ports that hold it, and whether it fits them
  std::vector<float> after_;             // empty if the call leaves no checkpoint
};

}  // namespace hexcast::htp
