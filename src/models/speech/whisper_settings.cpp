#include "models/speech/whisper_settings.h"

#include <fmt/format.h>

#include "base/json.h"
#include "text/tokenizer/tokenizer.h"

namespace hexcast {
namespace {

void check_front_end(ModelFiles& files) {
  const Settings own = files.settings_if_any("processor_config.json").section("feature_extractor");
  const Settings file = own.all().empty() ? files.settings_if_any("preprocessor_config.json") : own;
  for (const auto& [key, usual] : {std::pair("sampling_rate", 16000), {"n_fft", 400}, {"hop_length", 160}}) {
    if (file.count(key, usual) != usual) throw file.unsupported(key, "use a model with Whisper's own front end");
  }
}

Json listed_tokens(const Settings& file, const std::string& key, int64_t vocabulary) {
  Json tokens = file.has(key) ? file.at(key) : Json::array();
  const auto is_token = [&](const Json& token) {
    return token.is_number_integer() && token >= 0 && token < vocabulary;
  };
  if (tokens.is_array() && std::all_of(tokens.begin(), tokens.end(), is_token)) return tokens;
  throw file.invalid(key, "a list of tokens' ids");
}

}  // namespace

Settings whisper_config(ModelFiles& files) {
  Settings config = files.settings("config.json").over(R"({
    "vocab_size": 51865, "num_mel_bins": 80, "d_model": 384, "max_source_positions": 1500, "max_target_positions": 448,
    "encoder_layers": 4, "encoder_attention_heads": 6, "encoder_ffn_dim": 1536, "tie_word_embeddings": true,
    "decoder_layers": 4, "decoder_attention_heads": 6, "decoder_ffn_dim": 1536})");
  if (config.has("quantization_config"))
    throw config.unsupported("quantization_config", "use the model's unquantized checkpoint; hexcast quantizes it");
  for (const std::string& name : config.texts("architectures")) {
    if (name != "WhisperForConditionalGeneration" && name != "WhisperModel")
      throw config.unsupported("architectures", "use a WhisperForConditionalGeneration");
  }
  constexpr int64_t kLeastContext = 16;
  if (config.count("max_target_positions") < kLeastContext) throw config.invalid("max_target_positions", "16 or more");
  return config;
}

std::string whisper_processor(ModelFiles& files, const Settings& config, const std::string& tokenizer_json) {
  constexpr int64_t kEnglishVocabulary = 51864;
  check_front_end(files);
  const Tokenizer tokenizer(tokenizer_json, files.describe("tokenizer.json"));
  const int64_t vocabulary = config.count("vocab_size");
  const auto token = [&](std::string_view name) {
    const std::optional<int32_t> found = tokenizer.find(fmt::format("<|{}|>", name));
    if (found && *found + 1 < vocabulary) return *found;
    throw Error(fmt::format("{} has no <|{}|> among the model's tokens", files.describe("tokenizer.json"), name),
                "use the tokenizer that belongs to this model");
  };
  const Settings generation = files.has("generation_config.json") ? files.settings("generation_config.json") : config;
  if (generation.integer("decoder_start_token_id", token("startoftranscript")) != token("startoftranscript") ||
      generation.integer("no_timestamps_token_id", token("notimestamps")) != token("notimestamps")) {
    throw Error(fmt::format("{} and the tokenizer disagree about the special tokens", generation.source()),
                "use the tokenizer that belongs to this model");
  }
  OrderedJson processor{{"bands", config.count("num_mel_bins")},
                        {"frames", 2 * config.count("max_source_positions")},
                        {"start", token("startoftranscript")},
                        {"end", token("endoftext")},
                        {"previous", token("startofprev")},
                        {"no_speech", token(tokenizer.find("<|nospeech|>") ? "nospeech" : "nocaptions")},
                        {"no_timestamps", token("notimestamps")},
                        {"latest_start", generation.count("max_initial_timestamp_index", 50)},
                        {"suppressed", listed_tokens(generation, "suppress_tokens", vocabulary)},
                        {"suppressed_first", listed_tokens(generation, "begin_suppress_tokens", vocabulary)},
                        {"languages", OrderedJson::object()}};
  if (!generation.flag("is_multilingual", vocabulary != kEnglishVocabulary)) return processor.dump();
  processor.update({{"transcribe", token("transcribe")}, {"translate", token("translate")}});
  for (int32_t language = token("startoftranscript") + 1; language < token("translate"); ++language) {
    const std::string_view spelling = tokenizer.bytes_of(language);
    if (spelling.size() > 4) processor["languages"][std::string(spelling.substr(2, spelling.size() - 4))] = language;
  }
  return processor.dump();
}

}  // namespace hexcast
