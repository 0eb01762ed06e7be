#include "models/huggingface/hf_text.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/json.h"
#include "base/settings.h"
#include "models/huggingface/sampling_settings.h"
#include "models/huggingface/tokenizer_model.h"
#include "models/text_import.h"
#include "text/tokenizer/tokenizer.h"

namespace hexcast {
namespace {

constexpr std::array kSpecialTokens{"bos_token", "eos_token", "unk_token", "sep_token",
                                    "pad_token", "cls_token", "mask_token"};

// A token is written as its text, or as an object with the text under "content".
void add_special_tokens(const Settings& file, std::map<std::string, std::string>& tokens) {
  for (const char* key : kSpecialTokens) {
    if (file.has(key)) tokens[key] = file.at(key).is_object() ? file.section(key).text("content") : file.text(key);
  }
}

std::string template_in(const Settings& file, Reporter& reporter) {
  const std::string key = "chat_template";
  if (!file.at(key).is_array()) return file.text(key, "");
  std::map<std::string, std::string> by_name;
  for (const Json& item : file.at(key)) {
    if (!item.is_object()) throw file.invalid(key, "a string, or a list of named templates");
    const Settings named(item, "a named chat template");
    by_name[named.text("name")] = named.text("template");
  }
  if (!by_name.contains("default"))
    reporter.notice("none of the model's chat templates is named \"default\", so none is used");
  return with_tool_template(by_name["default"], by_name["tool_use"]);
}

std::string read_template_file(const fs::path& path) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  const std::string text = read_file(path);
  return text.substr(text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

std::string read_template(ModelFiles& files, const Settings& tokenizer_config, Reporter& reporter) {
  const auto text_of = [&](const char* name) { return files.has(name) ? read_template_file(files.fetch(name)) : ""; };
  if (files.has("chat_template.jinja")) {
    return with_tool_template(text_of("chat_template.jinja"), text_of("additional_chat_templates/tool_use.jinja"));
  }
  // A processor has its own, which knows of pictures.
  const bool has_processor = files.has("chat_template.json") && files.has("preprocessor_config.json");
  if (tokenizer_config.has("chat_template") && !has_processor) return template_in(tokenizer_config, reporter);
  return template_in(optional_settings(files, "chat_template.json"), reporter);
}

std::vector<int64_t> eos_ids_in(const Settings& file) {
  const std::string key = "eos_token_id";
  if (!file.has(key)) return {};
  std::vector<int64_t> ids;
  for (const Json& id : file.at(key)) {  // a lone number is a range of one
    if (!id.is_number_integer()) throw file.invalid(key, "a token id or a list of them");
    ids.push_back(id.get<int64_t>());
  }
  return ids;
}

// Chat models often name the end of a turn in one of these places and the end of a text in another.
std::vector<int32_t> read_stop_tokens(ModelFiles& files, const TextAssets& assets, const Tokenizer& tokenizer,
                                      Reporter& reporter) {
  std::vector<int32_t> stops;
  for (const char* name : {"generation_config.json", "config.json"}) {
    for (const int64_t id : eos_ids_in(optional_settings(files, name))) {
      if (id >= 0 && id < tokenizer.size()) {
        stops.push_back(static_cast<int32_t>(id));
      } else {
        reporter.notice(fmt::format("the eos_token_id {} in {} is not a token, so it ends no answer", id, name));
      }
    }
  }
  if (const auto eos = assets.special_tokens.find("eos_token"); eos != assets.special_tokens.end()) {
    if (const std::optional<int32_t> id = tokenizer.find(eos->second)) {
      stops.push_back(*id);
    } else {
      reporter.notice(fmt::format("the eos_token {} is not in the tokenizer, so it ends no answer", eos->second));
    }
  }
  // Without these files, nothing names the end of a turn.
  if (!files.has("generation_config.json") && !files.has("tokenizer_config.json")) {
    std::ranges::copy(usual_stop_tokens(tokenizer), std::back_inserter(stops));
  }
  std::ranges::sort(stops);
  stops.erase(std::unique(stops.begin(), stops.end()), stops.end());
  return stops;
}

ImportedText read_text_files(ModelFiles& files, const std::string& tokenizer_name, Reporter& reporter) {
  TextAssets assets = convert_tokenizer(files, tokenizer_name, reporter);
  const Tokenizer tokenizer(assets.tokenizer_json, files.describe(tokenizer_name));
  add_chat_settings(files, tokenizer, assets, reporter);
  return {std::move(assets), tokenizer.size(),
          !files.has("tokenizer_config.json") && !files.has("chat_template.jinja")};
}

}  // namespace

void add_chat_settings(ModelFiles& files, const Tokenizer& tokenizer, TextAssets& assets, Reporter& reporter) {
  const Settings tokenizer_config = optional_settings(files, "tokenizer_config.json");
  add_special_tokens(tokenizer_config, assets.special_tokens);
  // transformers heeds the older file only beside a tokenizer_config.json of the older kind.
  if (!tokenizer_config.has("added_tokens_decoder")) {
    add_special_tokens(optional_settings(files, "special_tokens_map.json"), assets.special_tokens);
  }
  // A tokenizer_config.json without a template is that of a base model.
  if (std::string own = read_template(files, tokenizer_config, reporter);
      !own.empty() || files.has("tokenizer_config.json")) {
    assets.chat_template = std::move(own);
  }
  assets.stop_tokens = read_stop_tokens(files, assets, tokenizer, reporter);
  assets.sampling = read_generation_config(optional_settings(files, "generation_config.json"), reporter);
}

std::string with_tool_template(const std::string& usual, const std::string& for_tools) {
  if (usual.empty() || for_tools.empty()) return usual;
  // Jinja drops the last line end of a whole template.
  const auto inner = [](std::string_view text) {
    for (const char end : {'\n', '\r'}) text.remove_suffix(text.ends_with(end) ? 1 : 0);
    return text;
  };
  return fmt::format("{{% if tools is none %}}\n{}{{%+ else %}}\n{}{{%+ endif %}}", inner(usual), inner(for_tools));
}

ImportedText read_hf_text(ModelFiles& files, Reporter& reporter) {
  if (!files.has("tokenizer.json") && files.has("tokenizer.model")) {
    return read_text_files(files, "tokenizer.model", reporter);
  }
  if (!files.has("tokenizer.json") && files.has("vocab.json")) {
    throw Error(fmt::format("{} has a tokenizer, but not as tokenizer.json", files.identity().location),
                "load it with transformers' AutoTokenizer and call save_pretrained, which writes that file");
  }
  return read_text_files(files, "tokenizer.json", reporter);
}

ImportedText read_tokenizer_file(const fs::path& path, Reporter& reporter) {
  const fs::path folder = path.has_parent_path() ? path.parent_path() : ".";
  FolderFiles files({.location = folder.string()}, folder, "check the tokenizer's path");
  return read_text_files(files, path.filename().string(), reporter);
}

std::vector<int32_t> usual_stop_tokens(const Tokenizer& tokenizer) {
  std::vector<int32_t> stops;
  for (const char* spelling : kUsualEndings) {
    const std::optional<int32_t> id = tokenizer.find(spelling);
    if (id && tokenizer.is_special(*id)) stops.push_back(*id);
  }
  return stops;
}

}  // namespace hexcast
