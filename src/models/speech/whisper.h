#pragma once

#include "graph/graph.h"
#include "models/model_place.h"

namespace hexcast {

// Whisper as transformers saves it, in the graphs that a SpeechModel runs.
struct SpeechCheckpoint {
  static bool is_at(const ModelPlace& place);
  // All that can be wrong with the model is found here.
  static SpeechCheckpoint read(ModelFiles& files, Reporter& reporter);

  int64_t parameters = 0;
  std::string tokenizer_json;
  std::string processor_json;
  Graph encoder;
  std::vector<Graph> decoder;  // for longer and longer texts
};

}  // namespace hexcast
