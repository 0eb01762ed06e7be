#pragma once

#include <functional>
#include <optional>

#include "bundle/manifest.h"
#include "compile/compile.h"
#include "graph/signature.h"
#include "models/encoder/embedding_text.h"
#include "models/model_place.h"

namespace hexcast {

using MadeSamples = std::vector<std::vector<Tensor>>;

// An encoder or a decoder inside a speech or vision model. Its inputs come from hexcast's own front end, so samples
// show all that it will meet.
struct NetworkPart {
  std::string name;
  std::vector<Graph> sizes;
  // Only a few are needed unless they calibrate.
  std::function<MadeSamples(bool calibrates)> samples;
  bool gives_logits = false;      // as its first output
  bool puts_speed_first = false;  // it has Tolerance::lenient
};

// A model that takes tensors, whether it was published as ONNX or as a text encoder's checkpoint.
struct TensorSource {
  Manifest manifest;  // its name, origin and size
  Signature signature;
  std::function<std::vector<std::vector<Shape>>()> sizes;  // asked for once the recipe is known to suit the chips
  bool may_have_grids = false;  // it may be a QDQ model, as far as is known before it is imported
  std::function<Graph(const std::vector<Shape>&)> import;
  std::function<MadeSamples(bool calibrates)> samples;  // this and the next are a NetworkPart's
  bool gives_logits = false;
  bool puts_speed_first = false;
  std::optional<EmbeddingText> text;  // that it must have
  std::string own_tokenizer;          // or else where one lies that it gets if it turns out to encode text
};

// Whether a folder or a model on the hub is one.
bool holds_tensor_model(const ModelPlace& place);

// `place` is null for an ONNX file.
TensorSource open_tensor_source(const CompileOptions& options, const ModelPlace* place, Reporter& reporter);

TensorSource source_of(NetworkPart& part);

// A reranker pools by itself.
std::string pooling_for(const Signature& signature, const std::string& asked);

}  // namespace hexcast
