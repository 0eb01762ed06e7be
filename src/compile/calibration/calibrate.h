#pragma once

#include "compile/calibration/corpus.h"
#include "quantize/excerpt.h"

namespace hexcast {

struct Calibration {
  std::string_view task;
  std::span<const Tokens> texts;
  size_t length = SIZE_MAX;                  // how much of each text is run
  std::span<const Passage> other_sinks;      // whose cells the cache must hold too
  Matrix* head_inputs = nullptr;             // gets the rows that the head reads
  const PicturedCorpus* pictured = nullptr;  // further texts, which are run whole
};

// Gives the graph's nodes the ranges that they reach on the texts.
void calibrate(Graph& graph, const AttentionSinks& attention_sinks, const Calibration& calibration, ThreadPool& threads,
               Reporter& reporter);

}  // namespace hexcast
