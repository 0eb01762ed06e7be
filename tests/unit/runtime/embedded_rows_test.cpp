#include <gmock/gmock.h>

#include "backend/cpu/decoder/cpu_decoder.h"
#include "cpu/random_model.h"
#include "graph/layers.h"
#include "runtime/decoder/session.h"

namespace hexcast {
namespace {

class Embedded : public testing::Test {
 protected:
  Session open() {
    return {graph_, cpu::make_decoder(graph_, threads_, {cpu::Arithmetic::Quick, 64}), 64,
            AttentionSinks(graph_, threads_)};
  }

  [[nodiscard]] std::vector<float> rows_of(const Tokens& tokens) const {
    const Layers parts(graph_);
    std::vector<float> rows(tokens.size() * parts.width);
    for (size_t i = 0; i < tokens.size(); ++i)
      graph_.weight(*parts.embedding, 1)->read_row(tokens[i], &rows[i * parts.width]);
    return rows;
  }
  static std::vector<float> logits(Session& session, Tokens text) {
    text.push_back(1);
    const std::span<const float> last = session.catch_up(text, 1);
    return {last.begin(), last.end()};
  }

  Graph graph_ = cpu::make_graph({.heads = 2, .kv_heads = 1, .layers = 1});
  ThreadPool threads_{1};
};

TEST_F(Embedded, ATokensOwnEmbeddingActsAsItDoesEvenAtTheStart) {
  Session by_token = open(), by_row = open();
  const Tokens text{3, 5, 2, 7};
  const auto rows = by_row.embed(rows_of(text));
  EXPECT_EQ(logits(by_row, rows->keys), logits(by_token, text));
}

TEST_F(Embedded, OnlyTheSameValuesGetTheSameKeys) {
  Session session = open(), fresh = open();
  const Tokens first_keys = session.embed(rows_of({3, 5}))->keys;
  logits(session, first_keys);
  const auto other = session.embed(rows_of({3, 6}));
  EXPECT_EQ(session.embed(rows_of({3, 5}))->keys, first_keys) << "they are still in the cache";
  EXPECT_EQ(logits(session, other->keys), logits(fresh, {3, 6}));

  session.embed(rows_of({4}));
  EXPECT_THROW(logits(session, first_keys), Error) << "nothing holds them now";
}

}  // namespace
}  // namespace hexcast
