#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/progress.h"
#include "graph/graph.h"
#include "text/text_assets.h"

namespace hexcast {

// A language model as published: a float graph over mapped weights, and its text side.
struct Checkpoint {
  std::string name;    // the hub id's or the folder's last part
  std::string hub_id;  // empty for a folder
  std::string family;  // the config's model_type
  int64_t parameters = 0;
  int32_t max_context = 0;
  Graph graph;
  TextAssets text;
};

// `model` is a Hugging Face folder or a hub id. All that can be wrong with it, NaN weights included, is found here.
Checkpoint import_checkpoint(const std::string& model, Reporter& reporter);

// The text side alone, without fetching or reading any weights.
TextAssets import_text_assets(const std::string& model, Reporter& reporter);

}  // namespace hexcast
