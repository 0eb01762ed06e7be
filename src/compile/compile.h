#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/progress.h"
#include "base/thread_pool.h"
#include "graph/recipe.h"
#include "models/model_source.h"
#include "samples/image.h"
#include "text/text_assets.h"

namespace hexcast {

struct CompileOptions {
  ModelSource source;  // a checkpoint, or a bundle to add chips to
  fs::path output;
  std::vector<std::string> socs;        // none for this machine's chip, or else for the CPU alone
  std::optional<Recipe> recipe;         // none for the one that suits the model
  std::optional<Recipe> vision_recipe;  // of a vision-language model's encoder
  int32_t context = 0;                  // this and the next two are 0 for their defaults
  int32_t prefill = 0;
  int32_t shards = 0;
  bool is_context_for_decoders = false;  // a text encoder then keeps its own length
  fs::path calibration_text;             // for an ONNX model, the source of its Samples
  double max_kl = 0.5;
  std::vector<std::string> shapes;  // this and the next five are for ONNX models; see resolve_shapes
  std::vector<std::string> values;  // see resolve_values
  bool strict = false;              // refuse what the NPU cannot take, instead of running it on the CPU
  double min_snr = 10;              // in dB
  ImageOptions images;
  std::string pooling;        // empty for the model's own
  bool share_weights = true;  // on chips that can
  int vtcm_mb = 0;            // 0 for all that each chip has
  // Without it a language model gets 8-bit weights in one pass. Those serve the CPU, and no chip can be added.
  bool calibrates = true;
  fs::path qnn;
  std::optional<bool> hears;  // whether the command that asks needs a speech model, or cannot use one
  // Called before the long work begins; it may throw.
  std::function<void(const TextAssets&, int32_t context)> check_text;
};

// Writes the bundle, or throws and leaves whatever was at `output` as it was.
void compile(const CompileOptions& options, ThreadPool& threads, Reporter& reporter);

}  // namespace hexcast
