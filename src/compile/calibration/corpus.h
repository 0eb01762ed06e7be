#pragma once

#include <optional>
#include <vector>

#include "base/progress.h"
#include "compile/calibration/pictured_corpus.h"
#include "runtime/decoder/session.h"
#include "text/chat/chat_template.h"
#include "text/tokenizer/tokenizer.h"

namespace hexcast {

// Texts that each start at position 0.
using Corpus = std::vector<Tokens>;

size_t token_count(const Corpus& corpus);

struct Corpora {
  Corpus calibration;
  Corpus measuring;      // shares no text with the other
  TensorMap successors;  // a SuccessorLog of what the model wrote itself
};

class CorpusWriter {
 public:
  // `calibration_file`, unless it is empty, is read and checked here, and takes the place of the model's own text.
  CorpusWriter(const TextAssets& text, int32_t context, const fs::path& calibration_file, Reporter& reporter);

  // Has the model continue the seeded prompts, many at once. No text is longer than the context.
  [[nodiscard]] Corpora write(const Graph& quantized, size_t calibration_tokens, ThreadPool& threads) const;

  // Has the model answer the questions.
  [[nodiscard]] Corpus answer(const Graph& quantized, const PicturedCorpus& questions, ThreadPool& threads) const;

  // Short texts in which tokens after the first become attention sinks: runs of one token, and special tokens between
  // documents. Pieces of `prose` follow them, to show the harm.
  [[nodiscard]] Corpus sink_texts(const Tokens& prose) const;

  // The tokens that texts usually start with: the BOS, and the chat template's sink token.
  [[nodiscard]] Tokens sink_tokens() const;
  [[nodiscard]] const Tokens& given_tokens() const { return given_; }

 private:
  [[nodiscard]] Tokens encode(bool is_question, std::string_view text) const;
  [[nodiscard]] Corpus cut_given_text(size_t budget) const;

  Tokenizer tokenizer_;
  std::optional<ChatTemplate> template_;
  std::optional<int32_t> bos_;
  Tokens separators_;  // the special tokens that have a role
  size_t context_;
  Tokens given_;
  Reporter& reporter_;
};

}  // namespace hexcast
