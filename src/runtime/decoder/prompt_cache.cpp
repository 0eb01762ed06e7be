#include "runtime/decoder/prompt_cache.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>

#include "backend/cpu/decoder/history_cache.h"
#include "backend/cpu/decoder/kv_cache.h"
#include "backend/recurrent_state.h"
#include "base/byte_reader.h"
#include "base/platform.h"
#include "bundle/stage.h"
#include "graph/adapters.h"

// The file is kCacheMagic and then sections, each with its size and its XXH3 in front: the format, the model, the
// device, the tokens, the recurrent states, and each layer's cells.
namespace hexcast {
namespace {

constexpr std::string_view kCacheMagic = "hexcast prompt cache\n", kCacheFormat = "1";

Error damaged_cache() { return {"is cut off or damaged", ""}; }

class SectionWriter {
 public:
  explicit SectionWriter(const fs::path& path) : file_(path) { file_.append(std::as_bytes(std::span(kCacheMagic))); }

  void add(const auto& values) {
    const std::span<const std::byte> bytes = std::as_bytes(std::span(values));
    const std::array<uint64_t, 2> head{bytes.size(), XXH3_64bits(bytes.data(), bytes.size())};
    file_.append(std::as_bytes(std::span(head)));
    file_.append(bytes);
  }
  void close() { file_.close(); }

 private:
  OutputFile file_;
};

std::string_view next_section(ByteReader& reader) {
  const auto size = reader.read<uint64_t>(), hash = reader.read<uint64_t>();
  const std::string_view bytes = reader.take(size);
  if (XXH3_64bits(bytes.data(), bytes.size()) != hash) throw damaged_cache();
  return bytes;
}

template <class Value>
std::vector<Value> next_values(ByteReader& reader) {
  const std::string_view bytes = next_section(reader);
  if (bytes.size() % sizeof(Value) != 0) throw damaged_cache();
  std::vector<Value> values(bytes.size() / sizeof(Value));
  std::ranges::copy(bytes, reinterpret_cast<char*>(values.data()));
  return values;
}

void for_each_cache(const cpu::Caches& caches, const auto& visit) {
  for (const auto& cache : caches.keys_and_values) visit(*cache);
  for (const auto& cache : caches.histories) visit(*cache);
}

// Each is its checkpoint, if it has one, and the links since then.
void write_states(const std::map<size_t, Decoder::State>& states, SectionWriter& file) {
  std::vector<std::vector<const RecurrentState*>> chains;
  std::vector<int32_t> spans;
  for (const auto& [length, state] : states) {
    const Lineage lineage(state);
    auto& chain = chains.emplace_back(lineage.links);
    if (lineage.start != nullptr) chain.insert(chain.begin(), lineage.start);
    spans.insert(spans.end(), {static_cast<int32_t>(length - chain.size()), static_cast<int32_t>(length)});
  }
  file.add(spans);
  for (const auto& chain : chains) {
    for (const RecurrentState* state : chain) {
      file.add(state->checkpoint);
      file.add(state->record);
    }
  }
}

Snapshots read_states(ByteReader& reader, const Tokens& tokens, const Graph& graph, int32_t adapter) {
  const RecurrentStates sizes(graph);
  const std::vector<int32_t> spans = next_values<int32_t>(reader);
  if (spans.empty() != sizes.empty() || spans.size() % 2 != 0 || (!spans.empty() && spans.back() != std::ssize(tokens)))
    throw damaged_cache();
  Snapshots snapshots;
  for (size_t i = 0; i < spans.size(); i += 2) {
    if (spans[i] < 0 || spans[i] >= spans[i + 1] || spans[i + 1] > std::ssize(tokens)) throw damaged_cache();
    Decoder::State state;
    for (int32_t position = spans[i]; position < spans[i + 1]; ++position) {
      RecurrentState link{state,
                          {.token = tokens[position], .position = position, .cell = position, .adapter = adapter}};
      link.checkpoint = next_values<float>(reader);
      link.record = next_values<float>(reader);
      const auto fits = [](const std::vector<float>& values, int64_t size) {
        return values.empty() || std::ssize(values) == size;
      };
      if (!fits(link.checkpoint, sizes.checkpoint_size()) || !fits(link.record, sizes.record_size()))
        throw damaged_cache();
      state = std::make_shared<const RecurrentState>(std::move(link));
    }
    snapshots.add(spans[i + 1], state, true);
  }
  return snapshots;
}

}  // namespace

PromptCache::PromptCache(fs::path file, const Origin& origin, const Graph& graph, Session& session, Reporter& reporter)
    : file_(std::move(file)), graph_(graph), session_(session), reporter_(reporter) {
  file_ = fs::weakly_canonical(fs::absolute(file_));
  refuse_inside_bundle(file_);
  if (!fs::is_directory(file_.parent_path()) || (fs::exists(file_) && !fs::is_regular_file(file_)))
    throw Error(fmt::format("{} is no place for a prompt cache", utf8_of(file_)),
                "name a file in a folder that exists");
  if (!fs::exists(file_)) return;
  try {
    load(origin);
  } catch (const Error& error) {
    session_.clear();
    reporter_.notice(
        fmt::format("the prompt is computed again: the prompt cache {} {}", utf8_of(file_), error.cause()));
  }
}

void PromptCache::load(const Origin& origin) {
  may_write_ = false;
  const MappedFile mapped(file_);
  ByteReader reader(mapped.bytes(), damaged_cache());
  if (!kCacheMagic.starts_with(reader.rest().substr(0, kCacheMagic.size())))
    throw Error("is some other file, and is left as it is", "");
  may_write_ = true;
  reader.take(kCacheMagic.size());
  if (next_section(reader) != kCacheFormat) throw Error("has another format", "");
  if (next_section(reader) != origin.model) throw Error("is from another model", "");
  if (next_section(reader) != origin.device) throw Error("is from another device", "");
  const Tokens tokens = next_values<int32_t>(reader);
  if (tokens.empty() || std::ranges::min(tokens) < 0) throw damaged_cache();
  if (tokens.size() > session_.capacity()) throw Error("is longer than the context", "");
  const int32_t adapter = FirstToken::of(tokens[0], static_cast<int64_t>(session_.vocabulary())).adapter;
  for_each_cache(session_.adopt(tokens, read_states(reader, tokens, graph_, adapter)), [&](auto& cache) {
    const std::span<const std::byte> cells = std::as_bytes(std::span(next_section(reader)));
    if (cells.size() != tokens.size() * cache.cell_bytes()) throw damaged_cache();
    for (int32_t cell = 0; cell < std::ssize(tokens); ++cell) cache.load(cell, &cells[cell * cache.cell_bytes()]);
    mapped.release(cells);
  });
  if (!reader.rest().empty()) throw damaged_cache();
  saved_ = tokens;
}

void PromptCache::save(const Session::Contents& contents, const Origin& origin) const {
  const FileLock lock = lock_stage(file_, "hexcast");
  const auto remove_stage = [](const fs::path* stage) {
    std::error_code stays;
    fs::remove_all(*stage, stays);
  };
  const fs::path stage = stage_beside(file_), draft = stage / "cache";
  const std::unique_ptr<const fs::path, decltype(remove_stage)> cleared(&stage, remove_stage);
  fs::remove(draft);
  SectionWriter file(draft);
  fs::permissions(draft, fs::perms::owner_read | fs::perms::owner_write);
  file.add(kCacheFormat);
  file.add(origin.model);
  file.add(origin.device);
  file.add(contents.tokens);
  write_states(contents.snapshots.of_prompts(contents.tokens.size()), file);
  std::vector<std::byte> cells;
  for_each_cache(contents.caches, [&](const auto& cache) {
    cells.resize(contents.tokens.size() * cache.cell_bytes());
    for (size_t i = 0; i < contents.tokens.size(); ++i) cache.save(contents.cells[i], &cells[i * cache.cell_bytes()]);
    file.add(cells);
  });
  file.close();
  fs::rename(draft, file_);
}

void PromptCache::keep(int32_t sequence, size_t prompt_tokens, const Origin& origin) {
  std::optional<Session::Contents> contents = may_write_ ? session_.contents_of(sequence) : std::nullopt;
  if (!contents) return;
  Tokens& tokens = contents->tokens;
  tokens.resize(std::min(tokens.size(), prompt_tokens));
  if (session_.is_recurrent()) {
    const auto states = contents->snapshots.of_prompts(tokens.size());
    tokens.resize(states.empty() ? 0 : states.rbegin()->first);
  }
  if (tokens.empty()) return;
  const auto adapter_of = [&](const Tokens& text) {
    return FirstToken::of(text[0], static_cast<int64_t>(session_.vocabulary())).adapter;
  };
  if (!has_served_ && !saved_.empty() && adapter_of(saved_) != adapter_of(tokens))
    reporter_.notice(
        fmt::format("the prompt was computed again: the prompt cache {} is from another adapter", utf8_of(file_)));
  const auto shared = static_cast<size_t>(std::ranges::mismatch(tokens, saved_).in1 - tokens.begin());
  const bool is_covered = shared >= tokens.size() - tokens.size() / 8;
  const bool is_outweighed = has_served_ && tokens.size() <= saved_.size();
  has_served_ = true;
  if (is_covered || is_outweighed) return;
  try {
    save(*contents, origin);
    saved_ = tokens;
  } catch (const std::exception& error) {
    may_write_ = false;
    reporter_.notice(fmt::format("the prompt cache {} is not saved: {}", utf8_of(file_), error.what()));
  }
}

}  // namespace hexcast
