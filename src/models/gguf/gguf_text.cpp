#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "formats/gguf/gguf_file.h"
#include "models/huggingface/sampling_settings.h"
#include "models/text_import.h"
#include "text/converters/sentencepiece.h"
#include "text/tokenizer/byte_level.h"
#include "text/tokenizer/split_patterns.h"
#include "text/tokenizer/tokenizer.h"
#include "text/tokenizer/tokenizer_file.h"
#include "text/utf8.h"

namespace hexcast {
namespace {

using text::Piece;
using text::PieceKind;
using text::Vocabulary;

// What a name in tokenizer.ggml.pre stands for.
struct WordRules {
  std::string_view names;  // apart by spaces
  std::string_view words;
  bool digits_first = false;
  bool whole_words_first = false;
  bool adds_bos = false;  // unless the file says
  bool nfc = false;
};

constexpr auto kWordRules = std::to_array<WordRules>({
    {.names = "gpt-2 phi-2 gigachat exaone4 granite-docling", .words = text::kGpt2Words},
    {.names = "olmo mpt", .words = text::kGpt2Words, .nfc = true},
    {.names = "smollm starcoder refact codeshell minerva-7b command-r",
     .words = text::kGpt2Words,
     .digits_first = true},
    {.names = "llama-bpe llama3 llama-v3 falcon3 lfm2",
     .words = text::kLlama3Words,
     .whole_words_first = true,
     .adds_bos = true},
    {.names = "smaug-bpe glm4", .words = text::kLlama3Words, .whole_words_first = true},
    {.names = "dbrx chatglm-bpe", .words = text::kLlama3Words},
    {.names = "qwen2 deepseek-r1-qwen", .words = text::kQwen2Words, .nfc = true},
    {.names = "qwen35", .words = text::kQwen35Words, .nfc = true},
    {.names = "stablelm2 megrez", .words = text::kQwen2Words},
    {.names = "tekken pixtral", .words = text::kTekkenWords, .whole_words_first = true, .adds_bos = true},
    {.names = "gpt-4o llama4", .words = text::kGpt4oWords},
});

std::string key(std::string_view name) { return fmt::format("tokenizer.ggml.{}", name); }

// A list with a number for each token, or null if there is none.
const Json* numbers_at(const Settings& metadata, std::string_view name, size_t tokens) {
  if (!metadata.has(key(name))) return nullptr;
  const Json& list = metadata.at(key(name));
  if (!list.is_array() || list.size() != tokens || !std::ranges::all_of(list, &Json::is_number)) {
    throw metadata.invalid(key(name), "a number for each token");
  }
  return &list;
}

// The placeholders that pad the list to the embedding's size lose their spelling.
std::vector<Piece> read_pieces(const Settings& metadata) {
  std::vector<std::string> spellings = metadata.texts(key("tokens"));
  if (spellings.empty() || spellings.size() > text::kMaxTokens) {
    throw metadata.invalid(key("tokens"), fmt::format("a list of 1 to {} tokens", text::kMaxTokens));
  }
  const Json* scores = numbers_at(metadata, "scores", spellings.size());
  const Json* kinds = numbers_at(metadata, "token_type", spellings.size());
  std::vector<Piece> pieces(spellings.size());
  for (size_t id = 0; id < pieces.size(); ++id) {
    if (spellings[id] != fmt::format("[PAD{}]", id)) pieces[id].spelling = std::move(spellings[id]);
    if (scores != nullptr) pieces[id].score = (*scores)[id].get<float>();
    if (kinds == nullptr) continue;
    const auto kind = (*kinds)[id].get<double>();
    const bool known = kind >= static_cast<int>(PieceKind::Normal) && kind <= static_cast<int>(PieceKind::Byte);
    pieces[id].kind = known ? static_cast<PieceKind>(static_cast<int>(kind)) : PieceKind::Unused;
  }
  return pieces;
}

std::optional<int32_t> token_id(const Settings& metadata, std::string_view role, const std::vector<Piece>& pieces) {
  const int64_t id = metadata.integer(key(fmt::format("{}_token_id", role)), -1);
  const bool exists = id >= 0 && id < std::ssize(pieces) && !pieces[static_cast<size_t>(id)].spelling.empty();
  return exists ? std::optional(static_cast<int32_t>(id)) : std::nullopt;
}

// A file that was converted from a tokenizer.json has one score for all. Its ids are in the order of the merges, but
// for the runs of spaces, which merge last.
void rank_unscored(std::vector<Piece>& pieces) {
  auto normal = pieces | std::views::filter([](const Piece& piece) { return piece.kind == PieceKind::Normal; });
  if (std::ranges::adjacent_find(normal, std::not_equal_to(), &Piece::score) != normal.end()) return;
  for (size_t id = 0; id < pieces.size(); ++id) {
    const bool is_spaces = text::replace_all(pieces[id].spelling, text::kSpaceSign, "").empty();
    pieces[id].score = -static_cast<float>(is_spaces ? pieces.size() : id);
  }
}

text::SentencePieceModel sentencepiece_of(const Settings& metadata, std::vector<Piece> pieces) {
  text::SentencePieceModel model;
  model.adds_prefix = metadata.flag(key("add_space_prefix"), true);
  model.squeezes_spaces = metadata.flag(key("remove_extra_whitespaces"));
  model.byte_fallback = true;
  rank_unscored(pieces);
  if (const auto unknown = token_id(metadata, "unknown", pieces)) {
    pieces[static_cast<size_t>(*unknown)].kind = PieceKind::Unknown;
  }
  // Here these are added tokens, found in the text as it is written.
  for (Piece& piece : pieces) {
    if (piece.kind == PieceKind::UserDefined) piece.kind = PieceKind::Unused;
  }
  model.pieces = std::move(pieces);
  return model;
}

// Files from before April 2024 do not name their rules.
const WordRules& word_rules_of(const Settings& metadata, const std::vector<Piece>& pieces, Reporter& reporter) {
  std::string name = metadata.text(key("pre"), "default");
  if (name == "default") {
    if (metadata.text("general.architecture", "").starts_with("qwen")) name = "qwen2";
    if (std::ranges::find(pieces, "<|start_header_id|>", &Piece::spelling) != pieces.end()) name = "llama-bpe";
    if (name != "default") reporter.notice(fmt::format("the file names no pre-tokenizer, so {}'s is used", name));
  }
  for (const WordRules& rules : kWordRules) {
    if (fmt::format(" {} ", rules.names).find(fmt::format(" {} ", name)) != std::string::npos) return rules;
  }
  throw Error(fmt::format("has the pre-tokenizer \"{:.80}\" ({}), which hexcast does not support", name, key("pre")),
              "give the model's tokenizer.json with --tokenizer, or use its Hugging Face files");
}

void add_merged_pieces(const std::vector<Piece>& pieces, const std::vector<std::string>& merges,
                       Vocabulary& vocabulary) {
  for (const Piece& piece : pieces) vocabulary.spellings.push_back(piece.spelling);
  for (const std::string& merge : merges) {
    const size_t space = merge.find(' ', 1);
    if (space == std::string::npos)
      throw text::damaged(fmt::format("merge {} is no pair", vocabulary.merges.size() + 1));
    vocabulary.merges.emplace_back(merge.substr(0, space), merge.substr(space + 1));
  }
}

// Gemma 4's text is spelled as SentencePiece's, but the file lists its merges.
Vocabulary gemma4_rules(const Settings& metadata, const std::vector<Piece>& pieces) {
  Vocabulary vocabulary = text::to_vocabulary({.byte_fallback = true, .adds_prefix = false, .squeezes_spaces = false});
  if (const auto unknown = token_id(metadata, "unknown", pieces))
    vocabulary.file["model"]["unk_token"] = pieces[static_cast<size_t>(*unknown)].spelling;
  return vocabulary;
}

Vocabulary byte_level_of(const WordRules& rules) {
  Vocabulary vocabulary;
  std::vector<std::string_view> patterns{rules.words};
  if (rules.digits_first) patterns.insert(patterns.begin(), R"(\p{N})");
  vocabulary.use_byte_level(patterns);
  vocabulary.file["model"]["ignore_merges"] = rules.whole_words_first;
  if (rules.nfc) vocabulary.file["normalizer"] = {{"type", "NFC"}};
  vocabulary.adds_bos = rules.adds_bos;
  return vocabulary;
}

// Many published files type these as plain added tokens.
bool marks_a_turn(std::string_view spelling) {
  constexpr std::array kOpenings{"<|im_start|>", "<start_of_turn>", "<|start_header_id|>", "<|end_header_id|>",
                                 "<|system|>",   "<|user|>",        "<|assistant|>"};
  return std::ranges::count(kOpenings, spelling) != 0 || std::ranges::count(kUsualEndings, spelling) != 0;
}

void add_tokens(const Settings& metadata, const std::vector<Piece>& pieces, Vocabulary& vocabulary) {
  // GGUF has no place for this flag, which Phi-3's tokenizer.json sets on the tokens of its template.
  const bool is_phi3 = metadata.text("general.architecture", "") == "phi3" && metadata.text(key("model")) == "llama";
  // The converter types the marks of Gemma 4's calls and thoughts as plain, so that llama.cpp prints them.
  const bool all_are_special = metadata.text(key("model")) == "gemma4";
  const std::array named{vocabulary.bos, vocabulary.eos, token_id(metadata, "eot", pieces),
                         token_id(metadata, "eom", pieces)};
  for (int32_t id = 0; id < std::ssize(pieces); ++id) {
    const auto& [spelling, score, kind] = pieces[static_cast<size_t>(id)];
    if (spelling.empty() || (kind != PieceKind::Control && kind != PieceKind::UserDefined)) continue;
    vocabulary.add({.content = spelling,
                    .id = id,
                    .special = all_are_special || kind == PieceKind::Control || marks_a_turn(spelling) ||
                               std::ranges::count(named, std::optional(id)) != 0,
                    .rstrip = is_phi3 && spelling != "<unk>" && spelling != "<s>" && spelling != "<|endoftext|>"});
  }
}

Vocabulary read_vocabulary(const GgufFile& file, const std::vector<Piece>& pieces, Reporter& reporter) {
  const Settings& metadata = file.metadata();
  const std::string model = metadata.text(key("model"));
  Vocabulary vocabulary;
  if (model == "llama") {
    const text::SentencePieceModel sentencepiece = sentencepiece_of(metadata, pieces);
    vocabulary = text::about(file.path().string(), [&] { return to_vocabulary(sentencepiece); });
  } else if (model == "gpt2" || model == "gemma4") {
    if (!metadata.has(key("merges"))) throw metadata.invalid(key("merges"), "a list of merges");
    const std::vector<std::string> merges = metadata.texts(key("merges"));
    if (model == "gemma4") vocabulary = gemma4_rules(metadata, pieces);
    text::about(file.path().string(), [&] {
      if (model == "gpt2") vocabulary = byte_level_of(word_rules_of(metadata, pieces, reporter));
      add_merged_pieces(pieces, merges, vocabulary);
    });
  } else {
    throw metadata.unsupported(key("model"), "use a file whose tokenizer model is llama, gpt2 or gemma4");
  }
  if (const auto bos = token_id(metadata, "bos", pieces)) vocabulary.bos = bos;
  if (const auto eos = token_id(metadata, "eos", pieces)) vocabulary.eos = eos;
  // The first files of Gemma 4 deny the BOS that it needs.
  vocabulary.adds_bos = model == "gemma4" || metadata.flag(key("add_bos_token"), vocabulary.adds_bos);
  vocabulary.adds_eos = metadata.flag(key("add_eos_token"));
  add_tokens(metadata, pieces, vocabulary);
  return vocabulary;
}

void read_chat_settings(const Settings& metadata, const std::vector<Piece>& pieces, const Tokenizer& tokenizer,
                        TextAssets& assets) {
  const auto name_token = [&](const char* variable, std::string_view role) {
    if (const auto id = token_id(metadata, role, pieces))
      assets.special_tokens[variable] = pieces[static_cast<size_t>(*id)].spelling;
  };
  name_token("bos_token", "bos");
  name_token("eos_token", "eos");
  name_token("unk_token", "unknown");
  name_token("pad_token", "padding");
  assets.chat_template = with_tool_template(metadata.text("tokenizer.chat_template", ""),
                                            metadata.text("tokenizer.chat_template.tool_use", ""));

  assets.sampling = read_gguf_sampling(metadata);
  assets.stop_tokens = usual_stop_tokens(tokenizer);
  for (const char* role : {"eos", "eot", "eom"}) {
    const std::optional<int32_t> id = token_id(metadata, role, pieces);
    if (id && *id < tokenizer.size() && std::ranges::count(assets.stop_tokens, *id) == 0)
      assets.stop_tokens.push_back(*id);
  }
  std::ranges::sort(assets.stop_tokens);
}

}  // namespace

ImportedText read_gguf_text(const GgufFile& file, Reporter& reporter) {
  const Settings& metadata = file.metadata();
  const std::string name = file.path().string();
  if (!metadata.has(key("tokens"))) {
    throw Error(fmt::format("{} has no vocabulary", name), "give the model's tokenizer with --tokenizer");
  }
  const std::vector<Piece> pieces = read_pieces(metadata);
  const Vocabulary vocabulary = read_vocabulary(file, pieces, reporter);

  TextAssets assets;
  assets.tokenizer_json = text::about(name, [&] { return vocabulary.to_tokenizer_json(); });
  const Tokenizer tokenizer(assets.tokenizer_json, name);
  if (vocabulary.bos) assets.special_tokens["bos_token"] = pieces[static_cast<size_t>(*vocabulary.bos)].spelling;
  if (vocabulary.eos) assets.special_tokens["eos_token"] = pieces[static_cast<size_t>(*vocabulary.eos)].spelling;
  read_chat_settings(metadata, pieces, tokenizer, assets);
  return {std::move(assets), tokenizer.size()};
}

void add_chat_settings(const GgufFile& file, const Tokenizer& tokenizer, TextAssets& assets) {
  const Settings& metadata = file.metadata();
  read_chat_settings(metadata, metadata.has(key("tokens")) ? read_pieces(metadata) : std::vector<Piece>(), tokenizer,
                     assets);
}

}  // namespace hexcast
