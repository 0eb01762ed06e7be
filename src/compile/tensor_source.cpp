#include "compile/tensor_source.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include "formats/onnx/onnx_model.h"
#include "models/encoder/encoder_checkpoint.h"
#include "models/encoder/sentence_settings.h"
#include "models/huggingface/weight_files.h"
#include "runtime/tensor/text_ports.h"
#include "samples/shapes.h"
#include "samples/values.h"

namespace hexcast {
namespace {

constexpr int64_t kUsualLength = 512;

// Empty unless that is all the weights that the model has. A language model's export takes its cache as inputs.
std::string only_onnx_file(const ModelPlace& place) {
  ModelFiles& files = *place.files;
  if (!place.file.empty() || has_usual_weights(files)) return "";
  const auto generates = [](const std::string& name) { return name.ends_with("ForCausalLM"); };
  for (const char* name : {"onnx/model.onnx", "model.onnx"}) {
    if (!files.has(name)) continue;
    const bool is_decoder = files.has("config.json") && !files.has("modules.json") &&
                            std::ranges::any_of(files.settings("config.json").texts("architectures"), generates);
    return is_decoder ? "" : name;
  }
  return "";
}

// The NPU pads a text to the least of these that holds it.
std::vector<std::vector<Shape>> text_sizes(const Signature& signature, int64_t longest) {
  constexpr int64_t kShortest = 32, kStep = 4;
  std::vector<std::vector<Shape>> sizes;
  for (int64_t length = kShortest; 2 * length <= longest; length *= kStep)
    sizes.emplace_back(signature.inputs.size(), Shape{1, length});
  sizes.emplace_back(signature.inputs.size(), Shape{1, longest});
  return sizes;
}

std::vector<std::vector<Shape>> sizes_for(const Signature& signature, const CompileOptions& options, ModelFiles* files,
                                          int64_t max_tokens, Reporter& reporter) {
  const bool has_any_length = takes_tokens(signature) && signature.inputs[0].shape.size() == 2 &&
                              signature.inputs[0].shape[1] == kTokens && options.shapes.empty();
  const int64_t asked = options.is_context_for_decoders ? 0 : options.context;
  if (asked != 0 && !has_any_length) {
    throw UsageError(fmt::format("--context does not size {}", options.source.model),
                     "leave it out; --shape sets the sizes of a model that takes tensors");
  }
  if (!has_any_length || (files == nullptr && asked == 0)) return resolve_shapes(signature, options.shapes);
  if (asked != 0) return text_sizes(signature, asked);
  const int64_t published = SentenceSettings(*files, reporter).length();
  return text_sizes(signature, std::min({published != 0 ? published : max_tokens, max_tokens, kUsualLength}));
}

TensorSource from_encoder(const CompileOptions& options, ModelFiles& files, Reporter& reporter) {
  if (!options.values.empty()) throw UsageError("--value is for ONNX models", "leave it out");
  const auto model = std::make_shared<EncoderCheckpoint>(files, options.source.tokenizer, options.pooling, reporter);
  return {
      .manifest = {.family = model->family(), .parameters = model->parameters()},
      .signature = model->signature(),
      .sizes = [model, &options, &files,
                &reporter] { return sizes_for(model->signature(), options, &files, model->max_tokens(), reporter); },
      .import =
          [model](const std::vector<Shape>& shapes) {
            if (std::ranges::count(shapes, Shape{1, shapes[0][1]}) == std::ssize(shapes))
              return model->graph(shapes[0][1]);
            throw UsageError("a text encoder's inputs are all [1, tokens]", "give --shape as in input_ids=1x128");
          },
      .text = model->text()};
}

bool may_have_grids(const OnnxModel& model) {
  return std::ranges::any_of(model.op_counts(), [](const auto& counted) {
    const std::string name = counted.first.substr(counted.first.rfind('.') + 1);
    return name == "QuantizeLinear" || name == "QGemm" || name.starts_with("QLinear");
  });
}

int64_t positions_of(ModelFiles& files) {
  const Settings config = files.settings_if_any("config.json");
  const std::string type = config.text("model_type", "");
  // These number their tokens from 2.
  const bool skips_two = type.ends_with("roberta") || type == "mpnet" || type == "camembert";
  if (!config.has("max_position_embeddings")) return kUsualLength;
  return std::max<int64_t>(config.count("max_position_embeddings") - (skips_two ? 2 : 0), 1);
}

TensorSource from_onnx(const CompileOptions& options, const fs::path& file, ModelFiles* files, Reporter& reporter) {
  const OnnxModel model(file);
  TensorSource source{.manifest = {.name = model_name(file.string()),
                                   .family = std::string(kOnnxFamily),
                                   .parameters = model.parameters()},
                      .signature = model.signature(),
                      .may_have_grids = may_have_grids(model)};
  source.import = [model, &options, &reporter](const std::vector<Shape>& shapes) {
    OnnxGraph imported =
        model.import(shapes, reporter, resolve_values(with_shapes(model.signature(), shapes), options.values));
    if (imported.contexts.empty()) return std::move(imported.graph);
    throw Error(fmt::format("{} is an EPContext model, which is already compiled", options.source.model),
                "run it as it is, or compile the model that it was made from");
  };
  source.own_tokenizer = files == nullptr               ? own_tokenizer_folder(file.string())
                         : files->has("tokenizer.json") ? options.source.model
                                                        : "";
  if (!options.source.tokenizer.empty() || !options.pooling.empty()) {
    const std::string& place = options.source.tokenizer.empty() ? source.own_tokenizer : options.source.tokenizer;
    if (place.empty()) {
      throw UsageError(
          fmt::format("--pooling needs a tokenizer, and there is no tokenizer.json beside {}", options.source.model),
          "add --tokenizer, naming the model's hub id, folder or tokenizer.json");
    }
    source.text = read_embedding_text(place, pooling_for(source.signature, options.pooling), reporter);
  }
  const bool gives_scores = source.signature.outputs.at(text_output(source.signature)).name.ends_with("logits");
  if (!source.text && files != nullptr && files->has("tokenizer.json") && takes_tokens(source.signature) &&
      !gives_scores)
    source.text = read_embedding_text(*files, "tokenizer.json", pooling_for(source.signature, ""), reporter);
  if (!options.pooling.empty() &&
      std::ranges::count(source.signature.outputs, "sentence_embedding", &TensorSpec::name) != 0)
    reporter.notice("--pooling changes nothing, since the file's output sentence_embedding is pooled already");
  source.sizes = [model, &options, files, &reporter] {
    return sizes_for(model.signature(), options, files, files != nullptr ? positions_of(*files) : 0, reporter);
  };
  return source;
}

TensorSource from_place(const CompileOptions& options, const ModelPlace& place, Reporter& reporter) {
  ModelFiles& files = *place.files;
  const std::string name = only_onnx_file(place);
  if (name.empty()) return from_encoder(options, files, reporter);
  for (const char* ending : {"_data", ".data"}) {
    if (files.has(name + ending)) files.fetch(name + ending);
  }
  TensorSource source = from_onnx(options, files.fetch(name), &files, reporter);
  files.finish(ModelFiles::Fetched::Everything);
  return source;
}

}  // namespace

bool holds_tensor_model(const ModelPlace& place) {
  return !only_onnx_file(place).empty() || EncoderCheckpoint::is_at(place);
}

TensorSource open_tensor_source(const CompileOptions& options, const ModelPlace* place, Reporter& reporter) {
  TensorSource source = place != nullptr ? from_place(options, *place, reporter)
                                         : from_onnx(options, options.source.model, nullptr, reporter);
  Manifest& manifest = source.manifest;
  if (place != nullptr) {
    const ModelFiles::Identity& identity = place->files->identity();
    std::tie(manifest.name, manifest.hub_id, manifest.hub_commit) =
        std::tie(identity.name, identity.hub_id, identity.hub_commit);
  }
  return source;
}

TensorSource source_of(NetworkPart& part) {
  const auto graphs = std::make_shared<std::map<std::vector<Shape>, Graph>>();
  TensorSource source{.signature = signature_of(part.sizes.front()),
                      .samples = part.samples,
                      .gives_logits = part.gives_logits,
                      .puts_speed_first = part.puts_speed_first};
  std::vector<std::vector<Shape>> sizes;
  for (Graph& graph : std::exchange(part.sizes, {})) {
    std::vector<Shape>& shapes = sizes.emplace_back();
    for (const ValueId id : graph.inputs()) shapes.push_back(graph.shape(id));
    graphs->emplace(shapes, std::move(graph));
  }
  source.sizes = [sizes] { return sizes; };
  source.import = [graphs](const std::vector<Shape>& shapes) { return std::move(graphs->extract(shapes).mapped()); };
  return source;
}

std::string pooling_for(const Signature& signature, const std::string& asked) {
  const Shape& result = signature.outputs.at(text_output(signature)).shape;
  return asked.empty() && result.size() == 2 && result[1] == 1 ? "cls" : asked;
}

}  // namespace hexcast
