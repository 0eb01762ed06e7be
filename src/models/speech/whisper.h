#pragma once

#include <functional>

#include "graph/graph.h"
#include "models/model_place.h"

namespace hexcast {

// Whisper as transformers saves it, in the graphs that a SpeechModel runs.
struct SpeechCheckpoint {
  static bool is_at(const ModelPlace& place);
  // Runs a graph that has one input and one output.
  using Runner = std::function<Tensor(Graph graph, const Tensor& input)>;
  // All that can be wrong with the model is found here. Without `run`, there is no encoder for short recordings.
  static SpeechCheckpoint read(ModelFiles& files, Reporter& reporter, const Runner& run = {});

  int64_t parameters = 0;
  std::string tokenizer_json;
  std::string processor_json;
  std::vector<Graph> encoder;  // for a whole window, and perhaps for a short recording
  std::vector<Graph> decoder;  // for longer and longer texts
};

}  // namespace hexcast
