#include "compile/calibration/corpus.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <set>

#include "backend/cpu/decoder/cpu_decoder.h"
#include "base/error.h"
#include "base/machine.h"
#include "compile/calibration/prompts.h"
#include "runtime/decoder/sampler.h"
#include "runtime/decoder/successors.h"

namespace hexcast {
namespace {

constexpr size_t kMeasuringLength = 128;
constexpr size_t kLeastGivenTokens = 64;
// A small budget takes fewer prompts rather than shorter texts.
constexpr size_t kLeastOwnText = 192;
// Enough to keep the processor busy; more would only make the cache larger.
constexpr size_t kTextsAtOnce = 40;
// Long texts show the ranges that far positions reach, and cost more per token.
constexpr size_t kLongText = 2048, kUsualText = 512;
// Some templates write the date, and a bundle must not depend on the day of its compile.
constexpr std::time_t kTemplateTime = 1'750'000'000;

// Brings every text to its length. A stop token is passed over, so that the model goes on to another turn or document.
void continue_texts(const Graph& graph, std::span<Tokens> texts, std::span<const size_t> lengths, ThreadPool& threads,
                    SuccessorLog& log, Progress& progress, std::span<const PictureRows> rows = {}) {
  int32_t cells = 0;
  for (const size_t length : lengths) cells += static_cast<int32_t>(length) + CellPool::kPageCells;
  // Each step reads every weight for a few rows, so packing them again would take most of its time.
  const cpu::Options options{.cells = cells, .resident_bytes = std::max(cpu::kModestResidentBytes, memory_limit() / 4)};
  Session session(graph, cpu::make_decoder(graph, threads, options), cells, AttentionSinks(graph, threads));
  RowPlacer placer(rows, graph, session);
  for (Tokens& text : texts) text = placer.place(text);
  // Sampling the model's own distribution keeps the text varied; the cut keeps it from derailing.
  Sampler sampler({.temperature = 1, .top_k = 200, .top_p = 1, .seed = 1});
  while (true) {
    std::vector<Session::Feed> feeds;
    for (int32_t i = 0; i < std::ssize(texts); ++i) {
      if (texts[i].size() >= lengths[i]) continue;
      feeds.push_back({std::span(texts[i]).subspan(session.tokens(i).size()), 1, i});
    }
    if (feeds.empty()) return;
    std::span<const float> logits = session.feed(feeds);
    for (const Session::Feed& feed : feeds) {
      progress.advance(static_cast<double>(feed.tokens.size()));
      log.add(texts[feed.sequence], logits.first(session.vocabulary()));
      texts[feed.sequence].push_back(sampler.sample(logits.first(session.vocabulary())));
      logits = logits.subspan(session.vocabulary());
    }
  }
}

// Joins neighbours up to `usual` tokens, and the first ones up to `first`.
Corpus joined(std::span<const Tokens> texts, size_t first, size_t usual) {
  Corpus corpus;
  for (const Tokens& text : texts) {
    if (corpus.empty() || corpus.back().size() + text.size() > (corpus.size() == 1 ? first : usual))
      corpus.emplace_back();
    corpus.back().insert(corpus.back().end(), text.begin(), text.end());
  }
  return corpus;
}

}  // namespace

size_t token_count(const Corpus& corpus) {
  size_t count = 0;
  for (const Tokens& text : corpus) count += text.size();
  return count;
}

CorpusWriter::CorpusWriter(const TextAssets& text, int32_t context, const fs::path& calibration_file,
                           Reporter& reporter)
    : tokenizer_(text.tokenizer_json, "tokenizer.json"), context_(context), reporter_(reporter) {
  if (text.special_tokens.contains("bos_token")) bos_ = tokenizer_.find(text.special_tokens.at("bos_token"));
  std::set<int32_t> separators(text.stop_tokens.begin(), text.stop_tokens.end());
  for (const auto& [role, name] : text.special_tokens) {
    if (const std::optional<int32_t> token = tokenizer_.find(name)) separators.insert(*token);
  }
  separators_.assign(separators.begin(), separators.end());
  try {
    if (!text.chat_template.empty()) template_.emplace(text, kTemplateTime);
    static_cast<void>(encode(true, "Hello"));
  } catch (const Error& error) {
    template_.reset();
    reporter.notice(fmt::format("the chat template cannot be used, so run will need --raw: {}", error.cause()));
  }
  if (calibration_file.empty()) return;
  std::string given = read_text(calibration_file);
  std::erase(given, '\r');
  given_ = tokenizer_.encode_bare(given);
  if (given_.size() < kLeastGivenTokens) {
    throw Error(fmt::format("{} has only {} tokens", calibration_file.string(), given_.size()),
                fmt::format("give at least {}, better some thousands, or leave out --calib", kLeastGivenTokens));
  }
}

Tokens CorpusWriter::encode(bool is_question, std::string_view text) const {
  if (!is_question || !template_) return tokenizer_.encode(text);
  return tokenizer_.encode_bare(template_->render(std::array{Message{"user", std::string(text)}}));
}

Tokens CorpusWriter::sink_tokens() const {
  Tokens tokens = tokenizer_.encode("");
  if (bos_) tokens.push_back(*bos_);
  if (template_) tokens.push_back(encode(true, "Hello").at(0));
  return tokens;
}

Corpus CorpusWriter::sink_texts(const Tokens& prose) const {
  constexpr size_t kLength = 48, kDocument = 12, kRun = 6;
  size_t used = 0;
  const auto add_prose = [&](Tokens& text, size_t count) {
    for (size_t i = 0; i < count; ++i) text.push_back(prose[++used % prose.size()]);
  };
  Corpus texts{tokenizer_.encode("77777777"), tokenizer_.encode(" and and and and and and and and and and and and")};
  if (const Tokens usual = sink_tokens(); !usual.empty()) texts.emplace_back(kRun, usual.front());
  if (!separators_.empty()) {
    Tokens& documents = texts.emplace_back(tokenizer_.encode("Notes"));
    for (size_t i = 0; documents.size() + 2 * kDocument < kLength; ++i) {
      add_prose(documents, kDocument);
      documents.push_back(separators_[i % separators_.size()]);
    }
  }
  for (Tokens& text : texts) {
    add_prose(text, kLength);
    text.resize(std::min(kLength, context_));
  }
  return texts;
}

// Pieces from all over the text, where it is longer than the budget.
Corpus CorpusWriter::cut_given_text(size_t budget) const {
  const Tokens opening = tokenizer_.encode("");
  const size_t stretch = std::max<size_t>(1, given_.size() / budget);
  Corpus corpus;
  for (size_t start = 0, taken = 0; start < given_.size() && taken < budget;) {
    const size_t room = std::min(context_, corpus.empty() ? kLongText : kUsualText) - opening.size();
    const std::span piece = std::span(given_).subspan(start, std::min(room, given_.size() - start));
    Tokens& text = corpus.emplace_back(opening);
    text.insert(text.end(), piece.begin(), piece.end());
    taken += piece.size();
    start += piece.size() * stretch;
  }
  return corpus;
}

Corpus CorpusWriter::answer(const Graph& quantized, const PicturedCorpus& questions, ThreadPool& threads) const {
  constexpr size_t kAnswerLength = 48;
  Corpus texts = questions.texts;
  if (texts.empty()) return texts;
  std::vector<size_t> lengths;
  for (const Tokens& text : texts) lengths.push_back(std::min(text.size() + kAnswerLength, context_));
  Progress progress(reporter_, "Writing about pictures", std::accumulate(lengths.begin(), lengths.end(), 0.0));
  SuccessorLog unused;  // a bundle holds nothing of the user's pictures
  continue_texts(quantized, texts, lengths, threads, unused, progress, questions.rows);
  for (Tokens& text : texts) std::ranges::replace_if(text, [](int32_t token) { return token < 0; }, kPendingRow);
  return texts;
}

Corpora CorpusWriter::write(const Graph& quantized, size_t calibration_tokens, ThreadPool& threads) const {
  Corpus texts;
  std::vector<size_t> lengths;
  const auto add = [&](std::span<const Prompt> prompts, size_t length) {
    for (const Prompt& prompt : prompts) {
      Tokens& text = texts.emplace_back(encode(prompt.is_question, prompt.text));
      lengths.push_back(std::min(length, context_));
      if (text.size() > lengths.back()) text.resize(lengths.back());
    }
  };
  add(measuring_prompts(), kMeasuringLength);
  const size_t prompts = std::clamp<size_t>(calibration_tokens / kLeastOwnText, 1, calibration_prompts().size());
  if (given_.empty()) add(calibration_prompts().first(prompts), calibration_tokens / prompts);
  Progress progress(reporter_, "Writing calibration text", std::accumulate(lengths.begin(), lengths.end(), 0.0));
  SuccessorLog log;
  for (size_t first = 0; first < texts.size(); first += kTextsAtOnce) {
    const size_t count = std::min(kTextsAtOnce, texts.size() - first);
    continue_texts(quantized, std::span(texts).subspan(first, count), std::span(lengths).subspan(first, count), threads,
                   log, progress);
  }

  const size_t usual = std::min(context_, kUsualText);
  const std::span<const Tokens> own = std::span(texts).subspan(measuring_prompts().size());
  Corpora corpora{.successors = log.tensors()};
  corpora.measuring = joined(std::span(texts).first(measuring_prompts().size()), usual, usual);
  corpora.calibration =
      given_.empty() ? joined(own, std::min(context_, kLongText), usual) : cut_given_text(calibration_tokens);
  return corpora;
}

}  // namespace hexcast
