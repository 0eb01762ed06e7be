#include "models/encoder/tokenizer_settings.h"

#include "base/json.h"
#include "text/tokenizer/tokenizer.h"

namespace hexcast {
namespace {

void follow_bert_settings(const Settings& own, Json& normalizer) {
  if (!normalizer.contains("lowercase")) return;
  if (own.has("do_lower_case")) normalizer["lowercase"] = own.flag("do_lower_case");
  if (own.has("strip_accents")) normalizer["strip_accents"] = own.flag("strip_accents");
  if (own.has("tokenize_chinese_chars")) normalizer["handle_chinese_chars"] = own.flag("tokenize_chinese_chars");
}

// In transformers 4, Llama's and Gemma's classes write their post-processor anew from add_bos_token and add_eos_token.
// Version 5 saves neither key, and its post-processor stands.
Json framing_of(const Settings& own, const Tokenizer& tokenizer) {
  Json step{{"type", "TemplateProcessing"}, {"single", Json::array()}, {"special_tokens", Json::object()}};
  const auto add = [&](const std::string& key) {
    const std::string token = own.at(key).is_object() ? own.section(key).text("content") : own.text(key);
    const std::optional<int32_t> id = tokenizer.find(token);
    if (!id) throw own.invalid(key, "one of the tokenizer's tokens");
    step["single"].push_back({{"SpecialToken", {{"id", token}, {"type_id", 0}}}});
    step["special_tokens"][token] = {{"id", token}, {"ids", {*id}}, {"tokens", {token}}};
  };
  if (own.flag("add_bos_token", true)) add("bos_token");
  step["single"].push_back({{"Sequence", {{"id", "A"}, {"type_id", 0}}}});
  if (own.flag("add_eos_token")) add("eos_token");
  step["pair"] = Json::array();
  return step;
}

}  // namespace

std::string with_published_settings(std::string tokenizer_json, ModelFiles& files, const std::string& source) {
  const Settings own = files.settings_if_any("tokenizer_config.json");
  const std::string remedy = "to do without it, give --tokenizer a copy of tokenizer.json that lies by itself";
  if (own.flag("split_special_tokens")) throw own.unsupported("split_special_tokens", remedy);
  if (own.text("truncation_side", "right") != "right") throw own.unsupported("truncation_side", remedy);

  Json file = parse_json(tokenizer_json, source);
  const auto parts = [&] { return Json::array({file["normalizer"], file["pre_tokenizer"], file["post_processor"]}); };
  const Json saved = parts();
  const std::string kind = own.text("tokenizer_class", "");
  if (kind != "PreTrainedTokenizerFast" && kind != "TokenizersBackend") follow_bert_settings(own, file["normalizer"]);
  if (Json& step = file["pre_tokenizer"];
      own.has("add_prefix_space") && step.is_object() && step.value("type", "") == "ByteLevel")
    step["add_prefix_space"] = own.flag("add_prefix_space");
  const bool has_framing = own.has("add_bos_token") || own.has("add_eos_token");
  if (has_framing && (kind.starts_with("LlamaTokenizer") || kind.starts_with("GemmaTokenizer")))
    file["post_processor"] = framing_of(own, Tokenizer(tokenizer_json, source));
  if (files.settings_if_any("sentence_bert_config.json").flag("do_lower_case")) {
    Json steps = Json::array({Json{{"type", "Lowercase"}}});
    if (!file["normalizer"].is_null()) steps.push_back(file["normalizer"]);
    file["normalizer"] = {{"type", "Sequence"}, {"normalizers", steps}};
  }
  return parts() == saved ? std::move(tokenizer_json) : file.dump();
}

}  // namespace hexcast
