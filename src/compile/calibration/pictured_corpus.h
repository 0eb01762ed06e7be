#pragma once

#include <algorithm>

#include "runtime/vision/picture_encoder.h"

namespace hexcast {

// Texts with pending rows, and the float encoder's rows for them, in order.
struct PicturedCorpus {
  std::vector<Tokens> texts;
  std::vector<PictureRows> rows;
};

// Questions about pictures. They are empty for a model that takes none.
struct PictureQuestions {
  PicturedCorpus calibration;
  PicturedCorpus measuring;
};

// Gives texts, one after the other, the keys that their pictures have in one session.
class RowPlacer {
 public:
  // All must outlive it, and it must outlive the feeding of the texts.
  RowPlacer(std::span<const PictureRows> rows, const Graph& decoder, Session& session)
      : rest_(rows), decoder_(decoder), session_(session) {}

  Tokens place(std::span<const int32_t> text) {
    held_.tokens.assign(text.begin(), text.end());
    for (; !rest_.empty() && std::ranges::count(held_.tokens, kPendingRow) != 0; rest_ = rest_.subspan(1))
      held_.place(embed_picture(rest_.front(), decoder_, session_));
    return held_.tokens;
  }

 private:
  std::span<const PictureRows> rest_;
  const Graph& decoder_;
  Session& session_;
  PicturedText held_;
};

}  // namespace hexcast
