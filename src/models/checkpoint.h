#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/progress.h"
#include "graph/graph.h"
#include "models/model_place.h"
#include "text/text_assets.h"

namespace hexcast {

// A language model as published: a float graph over mapped weights, and its text side.
struct Checkpoint {
  std::string name;    // the hub id's, the folder's or the file's last part
  std::string hub_id;  // empty unless the hub has all of it
  std::string hub_commit;
  std::string family;  // the config's model_type
  int64_t parameters = 0;
  bool sees = false;  // it has a vision tower too, which is read apart
  int32_t max_context = 0;
  std::string context_reason;  // if that is less than its files say
  Graph graph;
  // For weights in Meta's names, which converters leave with their rotary pairs either adjacent or apart.
  std::optional<Graph> other_rotary_order;
  TextAssets text;
  std::string text_source;  // for messages
};

// Sees a checkpoint's name, family and max_context before its weights are downloaded or scanned, and may throw.
using OutlineCheck = std::function<void(const Checkpoint& outline)>;

// All that can be wrong with the model, NaN weights included, is found here.
Checkpoint import_checkpoint(const ModelSource& source, ModelPlace place, Reporter& reporter,
                             const OutlineCheck& check = {});

// The text side alone, without fetching or reading any weights. The model may also be a tokenizer's file.
TextAssets import_text_assets(const ModelSource& source, Reporter& reporter);

}  // namespace hexcast
