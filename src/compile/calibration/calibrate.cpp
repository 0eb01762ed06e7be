#include "compile/calibration/calibrate.h"

#include <algorithm>

#include "quantize/activations/range_observer.h"

namespace hexcast {
namespace {

class HeadInputObserver final : public RangeObserver {
 public:
  HeadInputObserver(const Graph& graph, Matrix* kept)
      : RangeObserver(graph), last_norm_(graph.nodes().size() - 2), kept_(kept) {}

  void see(size_t node, std::string_view inner_name, std::span<const float> values, int64_t columns) override {
    RangeObserver::see(node, inner_name, values, columns);
    if (kept_ == nullptr || node != last_norm_) return;
    kept_->values.insert(kept_->values.end(), values.begin(), values.end());
    kept_->columns = columns;
    kept_->rows += std::ssize(values) / columns;
  }

 private:
  size_t last_norm_;
  Matrix* kept_;
};

}  // namespace

void calibrate(Graph& graph, const AttentionSinks& attention_sinks, const Calibration& calibration, ThreadPool& threads,
               Reporter& reporter) {
  constexpr size_t kChunk = 256;
  // Logits vary little from token to token, and the head is the largest weight by far.
  constexpr size_t kLogitShare = 4;
  Corpus texts;
  for (const Tokens& text : calibration.texts)
    texts.emplace_back(text.begin(), text.begin() + static_cast<ptrdiff_t>(std::min(calibration.length, text.size())));
  const PicturedCorpus none;
  const PicturedCorpus& pictured = calibration.pictured != nullptr ? *calibration.pictured : none;
  texts.insert(texts.end(), pictured.texts.begin(), pictured.texts.end());
  const size_t longest = std::ranges::max(texts, {}, &Tokens::size).size();
  Progress progress(reporter, calibration.task, static_cast<double>(token_count(texts)));
  HeadInputObserver observer(graph, calibration.head_inputs);
  for (const Passage& passage : calibration.other_sinks) observer.see_cell(passage.sink_cell);
  const auto cells = static_cast<int32_t>(longest);
  const cpu::Options options{.cells = cells, .observer = &observer, .resident_bytes = 0};
  Session session(graph, cpu::make_decoder(graph, threads, options), cells, attention_sinks);
  RowPlacer placer(pictured.rows, graph, session);
  for (const Tokens& pending : texts) {
    const Tokens text = placer.place(pending);
    observer.see_cell(attention_sinks.get(text.front()).cell);
    session.truncate(0);
    for (std::span rest(text); !rest.empty();) {
      const std::span chunk = rest.first(session.whole_length(rest, std::min(kChunk, rest.size())));
      session.feed({chunk, (chunk.size() + kLogitShare - 1) / kLogitShare});
      progress.advance(static_cast<double>(chunk.size()));
      rest = rest.subspan(chunk.size());
    }
  }
  observer.store(graph);
}

}  // namespace hexcast
