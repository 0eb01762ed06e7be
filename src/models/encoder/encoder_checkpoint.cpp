#include "models/encoder/encoder_checkpoint.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/json.h"
#include "models/encoder/sentence_settings.h"
#include "models/huggingface/hf_config.h"
#include "models/huggingface/weight_files.h"
#include "models/tokenizer_fit.h"

namespace hexcast {
namespace {

constexpr const char* kBidirectional = "use_bidirectional_attention";

// A head that scores labels or tokens makes it another kind of model than its encoder alone.
bool is_cross_encoder(const Settings& config) {
  for (const std::string& name : config.texts("architectures")) {
    if (name.ends_with("Model") || name.ends_with("ForMaskedLM") || name.ends_with("ForPreTraining") ||
        name.ends_with("ForCausalLM"))
      continue;
    const int64_t labels = config.has("id2label") ? std::ssize(config.at("id2label")) : config.count("num_labels", 2);
    if (name.ends_with("ForSequenceClassification") && labels == 1 && Bert::has_family(config.text("model_type")))
      return true;
    throw Error(fmt::format("{} describes a {:.80}, which neither embeds text nor gives one score to rerank by",
                            config.source(), name),
                "compile the model's .onnx file, and run that on tensors");
  }
  return false;
}

DecoderConfig read_headless_config(const Settings& config) {
  const std::string remedy = "compile the model's .onnx file instead";
  if (config.flag(kBidirectional) && config.text("model_type") != "gemma3_text")
    throw config.unsupported(kBidirectional, remedy);
  if (!config.flag("is_causal", true)) throw config.unsupported("is_causal", remedy);
  Json as_decoder = config.all();
  for (const char* key : {"architectures", kBidirectional}) as_decoder.erase(key);
  DecoderConfig decoder = read_hf_config({std::move(as_decoder), config.source()});
  decoder.tied_head = true;
  decoder.logit_scale = 1;
  // The config's window spans both sides.
  if (config.flag(kBidirectional) && decoder.window != kNoWindow) decoder.window = decoder.window / 2 + 1;
  return decoder;
}

}  // namespace

bool EncoderCheckpoint::is_at(const ModelPlace& place) {
  ModelFiles& files = *place.files;
  if (!place.file.empty() || !files.has("config.json")) return false;
  const Settings config = files.settings("config.json");
  return Bert::has_family(config.text("model_type", "")) || files.has("modules.json") || config.flag(kBidirectional);
}

EncoderCheckpoint::EncoderCheckpoint(ModelFiles& files, const std::string& tokenizer, const std::string& pooling,
                                     Reporter& reporter) {
  const Settings config = files.settings("config.json");
  family_ = config.text("model_type");
  for (const char* key : {"auto_map", "quantization_config"}) {
    if (config.has(key)) throw config.unsupported(key, "compile the model's .onnx file instead");
  }
  is_reranker_ = is_cross_encoder(config);
  if (is_reranker_ && !pooling.empty()) throw UsageError("a reranker does its own pooling", "leave out --pooling");
  std::optional<DecoderConfig> decoder;
  if (Bert::has_family(family_)) {
    max_tokens_ = bert_.emplace(config).max_tokens();
  } else {
    max_tokens_ = decoder.emplace(read_headless_config(config)).max_context;
    if (config.flag(kBidirectional)) sight_ = Sight::Bidirectional;
  }

  const std::string chosen = is_reranker_      ? "cls"
                             : pooling.empty() ? SentenceSettings(files, reporter).pooling(reporter)
                                               : pooling;
  text_ = tokenizer.empty() ? read_embedding_text(files, "tokenizer.json", chosen, reporter)
                            : read_embedding_text(tokenizer, chosen, reporter);
  const int64_t rows = decoder ? decoder->vocabulary : bert_->vocabulary();
  if (const auto misfit = tokenizer_misfit(text_.source, text_.token_ids, rows, decoder ? decoder->rowless_tokens : 0))
    throw Error(*misfit);
  if (pooling.empty() && !is_reranker_) head_ = SentenceHead(files, reporter);
  read_weights(files, decoder, reporter);
  files.finish(ModelFiles::Fetched::Everything);
}

void EncoderCheckpoint::read_weights(ModelFiles& files, const std::optional<DecoderConfig>& decoder,
                                     Reporter& reporter) {
  SavedWeights saved = read_weight_files(files);
  WeightSet& weights =
      weights_.emplace(WeightSet(files.identity().location, std::move(saved.tensors), std::move(saved.foreign)))
          .saved();
  if (decoder) {
    TensorNames names = hf_tensor_names(*decoder, weights);
    if (weights.contains("embed_tokens.weight")) {
      for (std::string_view* name : {&names.embedding, &names.norm, &names.layers})
        name->remove_prefix(name->find('.') + 1);
    }
    decoder_ = build_decoder(*decoder, names, weights);
    refuse_unused_layers(weights, names.layers);
    for (const Node& node : std::span(decoder_.nodes()).first(decoder_.nodes().size() - 1)) {
      for (const ValueId id : node.inputs) {
        if (id != kAbsent && decoder_.value(id).is_constant())
          decoder_.replace_constant(id, {as_stored_floats(decoder_.value(id).constant.values)});
      }
    }
  } else {
    // Writing a graph takes every tensor.
    static_cast<void>(graph(1));
    refuse_unused_layers(weights, bert_->layers_name(weights));
  }
  weights.check_finite(reporter);
  parameters_ = weights.parameters_taken();
}

Signature EncoderCheckpoint::signature() const {
  Signature ports;
  for (const char* name : {"input_ids", "attention_mask", "token_type_ids"})
    ports.inputs.push_back({name, DType::I64, {1, kTokens}, {"batch_size", "sequence_length"}});
  if (!bert_ || !bert_->takes_type_ids()) ports.inputs.pop_back();
  return ports;
}

Graph EncoderCheckpoint::graph(int64_t length) {
  if (length > max_tokens_) {
    throw Error(fmt::format("a length of {} tokens is past the model's own {}", length, max_tokens_),
                fmt::format("use --context {} or less", max_tokens_));
  }
  Builder builder;
  std::vector<ValueId> inputs;
  for (const TensorSpec& input : signature().inputs)
    inputs.push_back(builder.input(input.name, {1, length}, input.dtype));
  inputs.resize(3, kAbsent);
  const ValueId tokens = inputs[0], mask = inputs[1];
  const ValueId states = bert_ ? bert_->encode(builder, *weights_, tokens, mask, inputs[2])
                               : expand_decoder(builder, decoder_, tokens, builder.cast(mask, DType::Bool), sight_);
  if (is_reranker_) {
    builder.graph().add_output("logits", bert_->score(builder, *weights_, states));
  } else if (head_.empty()) {
    builder.graph().add_output("last_hidden_state", states);
  } else {
    builder.graph().add_output("sentence_embedding", head_.apply(builder, states, mask, text_.pooling));
  }
  return pruned(builder.graph());
}

}  // namespace hexcast
