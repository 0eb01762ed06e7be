#include "text/bpe_model.h"

#include <fmt/format.h>

#include <functional>
#include <queue>
#include <tuple>

#include "base/json.h"
#include "text/utf8.h"

namespace hexcast::text {
namespace {

constexpr int32_t kMergedAway = -1;

uint64_t pair_key(int32_t left, int32_t right) {
  return (uint64_t{static_cast<uint32_t>(left)} << 32U) | static_cast<uint32_t>(right);
}

bool is_set(const Json& settings, const char* key) {
  const Json value = settings.value(key, Json());
  return !value.is_null() && value != false && value != 0 && value != Json::string_t();
}

void refuse_other_models(const Json& settings) {
  const std::string type = settings.value("type", "BPE");
  if (type != "BPE") throw unsupported(fmt::format("the model type {}", type));
  for (const char* key : {"byte_fallback", "dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    if (is_set(settings, key)) throw unsupported(fmt::format("BPE with {}", key));
  }
}

}  // namespace

BpeModel::BpeModel(const Json& settings, BpeTables tables)
    : vocabulary_(std::move(tables.vocabulary)),
      fuse_unknown_(is_set(settings, "fuse_unk")),
      whole_words_first_(is_set(settings, "ignore_merges")) {
  refuse_other_models(settings);
  if (vocabulary_.empty()) throw damaged("it has no vocabulary");
  ids_.reserve(vocabulary_.size());
  for (const auto& [spelling, id] : vocabulary_) {
    if (!ids_.emplace(spelling, id).second) throw damaged(fmt::format("it lists the token \"{:.80}\" twice", spelling));
  }

  const auto id_of = [&](std::string_view spelling) {
    if (const auto id = find(spelling)) return *id;
    throw damaged(fmt::format("it needs the token \"{:.80}\", which is not in its vocabulary", spelling));
  };
  if (is_set(settings, "unk_token")) unknown_ = id_of(settings.at("unk_token").get<std::string>());
  merges_.reserve(tables.merges.size());
  int32_t rank = 0;
  for (const auto& [left, right] : tables.merges) {
    merges_[pair_key(id_of(left), id_of(right))] = {.rank = rank++, .result = id_of(left + right)};
  }
}

std::optional<int32_t> BpeModel::find(std::string_view spelling) const {
  const auto found = ids_.find(spelling);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

const BpeModel::Merge* BpeModel::find_merge(int32_t left, int32_t right) const {
  const auto found = merges_.find(pair_key(left, right));
  return found == merges_.end() ? nullptr : &found->second;
}

void BpeModel::encode(std::string_view word, std::vector<int32_t>& tokens) const {
  if (const auto whole = whole_words_first_ ? find(word) : std::nullopt) {
    tokens.push_back(*whole);
    return;
  }
  const size_t first = tokens.size();
  append_characters(word, tokens);
  if (tokens.size() - first > 1) merge_from(first, tokens);
}

// Without an unknown token, `tokenizers` leaves out what the vocabulary lacks, such as some control bytes in SmolLM2's.
void BpeModel::append_characters(std::string_view word, std::vector<int32_t>& tokens) const {
  bool after_unknown = false;
  for_each_character(word, [&](char32_t /*code*/, std::string_view character) {
    const auto id = find(character);
    if (id) {
      tokens.push_back(*id);
    } else if (unknown_ && !(fuse_unknown_ && after_unknown)) {
      tokens.push_back(*unknown_);
    }
    after_unknown = !id;
  });
}

// Merges the best-ranked pair, leftmost first, until none is left. The symbols form a linked list; a queued pair that
// a neighbouring merge has overtaken is noticed when its turn comes.
void BpeModel::merge_from(size_t first, std::vector<int32_t>& tokens) const {
  struct Symbol {
    int32_t token;
    uint32_t previous;
    uint32_t next;
  };
  const auto count = static_cast<uint32_t>(tokens.size() - first);
  std::vector<Symbol> symbols(count);
  for (uint32_t i = 0; i < count; ++i) symbols[i] = {tokens[first + i], i - 1, i + 1};

  const auto merge_at = [&](uint32_t left) -> const Merge* {
    if (left >= count || symbols[left].next == count) return nullptr;
    return find_merge(symbols[left].token, symbols[symbols[left].next].token);
  };
  using Candidate = std::tuple<int32_t, uint32_t, int32_t>;  // rank, position, result
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue;
  const auto consider = [&](uint32_t left) {
    if (const Merge* merge = merge_at(left)) queue.emplace(merge->rank, left, merge->result);
  };
  for (uint32_t i = 0; i < count; ++i) consider(i);

  while (!queue.empty()) {
    const auto [rank, position, result] = queue.top();
    queue.pop();
    const Merge* merge = merge_at(position);
    if (merge == nullptr || merge->result != result) continue;
    Symbol& left = symbols[position];
    Symbol& right = symbols[left.next];
    left.token = result;
    right.token = kMergedAway;
    left.next = right.next;
    if (left.next < count) symbols[left.next].previous = position;
    consider(left.previous);
    consider(position);
  }

  tokens.resize(first);
  for (uint32_t i = 0; i < count; i = symbols[i].next) tokens.push_back(symbols[i].token);
}

}  // namespace hexcast::text
