#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "backend/htp/encoding.h"
#include "backend/top_tokens.h"
#include "graph/layers.h"

namespace hexcast::htp {

// One row of a call of the head.
struct HeadRow {
  const CompiledGraph* head;
  std::span<std::byte* const> ports;  // the buffers of its outputs
  size_t index;
  const std::byte* stream;  // that row of its input
};

// Turns the head's outputs into logits. After a coarse head it computes the likeliest again, from the 8-bit one.
class LogitReader {
 public:
  // `graph` must outlive it.
  explicit LogitReader(const Graph& graph);

  // False if the port's range has cut off a logit that matters.
  bool read(const HeadRow& row, int32_t sequence, int32_t position, std::span<float> logits);
  std::span<Candidate> likeliest(const HeadRow& row, size_t count);
  // As Decoder::rescore.
  bool rescore(int32_t sequence, int32_t position, std::span<Candidate> candidates) const;
  void forget(int32_t sequence);

 private:
  // What the head reads, in 16 bits.
  struct Input {
    int32_t position = -1;
    std::vector<int16_t> steps;
    float scale = 0;
  };

  // Returns what the mean row adds to every logit.
  float normalize(const HeadRow& row, Input& input);

  const Weight& head_;
  float epsilon_;
  float softcap_;
  std::vector<float> gains_, biases_, mean_row_;  // each may be empty
  std::vector<float> stream_;
  std::map<int32_t, Input> inputs_;  // by sequence
  TopTokens top_;
};

}  // namespace hexcast::htp
