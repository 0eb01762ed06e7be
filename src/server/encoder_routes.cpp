#include "server/encoder_routes.h"

#include <fmt/format.h>

#include <numeric>

#include "base/json.h"
#include "text/base64.h"

namespace hexcast::server {
namespace {

constexpr size_t kMostInputs = 2048;

// A request's texts, and then the items of its response, which are written as the client reads them.
struct EncoderWork {
  std::vector<TextEncoder::Text> texts;
  std::vector<std::vector<float>> results;
  size_t tokens = 0;
  size_t items = 0;
  std::function<OrderedJson(const EncoderWork& work, size_t item)> item_of;
  std::string end = "]}";  // of the response
  size_t written = 0;

  void add(const RequestField& field, TextEncoder::Text text, const TextEncoder& encoder) {
    const size_t count = text.tokens.size(), most = encoder.most_tokens();
    if (count > most) {
      throw too_long(field, count > 2 * most ? fmt::format("over {}", 2 * most) : std::to_string(count), most,
                     R"(shorten it, send "truncate": true, or compile the model for a longer context)");
    }
    if (count == 0) throw field.refusal("has no tokens", "give some text");
    tokens += count;
    texts.push_back(std::move(text));
  }

  // Returns whether more are left.
  bool write_next(std::string& text) {
    text += to_text(item_of(*this, written));
    text += ++written < items ? "," : end;
    return written < items;
  }
};

std::string start_of_list(const std::string& name, size_t tokens, std::string_view list) {
  OrderedJson response{{"object", "list"}, {"model", name}};
  response["usage"] = {{"prompt_tokens", tokens}, {"total_tokens", tokens}};
  return fmt::format(R"({},"{}":[)", left_open(response), list);
}

std::vector<float> unit_vector(std::vector<float> vector, size_t dimensions) {
  vector.resize(dimensions);
  normalize(vector);
  return vector;
}

// One batch is run at a time, so that other requests get their turns.
std::shared_ptr<Outbox> start_encoding(EncoderWork planned, const std::string& start, size_t other_bytes,
                                       TextEncoder& encoder, Engine& engine, MemoryBudget& budget) {
  const auto work = std::make_shared<EncoderWork>(std::move(planned));
  const size_t numbers = 2 * work->tokens + work->texts.size() * encoder.dimensions();
  auto outbox = std::make_shared<Outbox>(false, budget, other_bytes + sizeof(float) * numbers);
  engine.submit([work, outbox, start, &encoder, &engine] {
    try {
      if (!outbox->is_wanted()) return false;
      for (std::vector<float>& result : encoder.run_batch(std::span(work->texts).subspan(work->results.size())))
        work->results.push_back(std::move(result));
      if (work->results.size() == work->texts.size())
        outbox->post({start, true, {}, std::bind_front(&EncoderWork::write_next, work)});
      engine.note_call(false);
    } catch (...) {
      engine.note_call(true);
      outbox->post({{}, true, std::current_exception()});
    }
    return outbox->is_wanted();
  });
  return outbox;
}

// Another tokenizer's ids would give vectors that look sound and mean nothing. This model's own lie between the special
// tokens that it puts around every text.
Tokens without_own_frame(const RequestField& field, const Tokens& ids, const Tokenizer& tokenizer) {
  const Tokens frame = tokenizer.encode("");
  const auto head = std::ranges::mismatch(frame, tokenizer.encode("a")).in1 - frame.begin();
  const bool is_framed = !frame.empty() && ids.size() >= frame.size() &&
                         std::equal(frame.begin(), frame.begin() + head, ids.begin()) &&
                         std::equal(frame.rbegin(), frame.rend() - head, ids.rbegin());
  if (is_framed && std::ranges::max(ids) < tokenizer.size())
    return {ids.begin() + head, ids.end() - (std::ssize(frame) - head)};
  throw field.refusal(frame.empty() ? "holds token ids, and nothing shows that they are this model's"
                                    : "holds token ids that are not this model's, or lack its special tokens",
                      "send the texts; in LangChain's OpenAIEmbeddings, set check_embedding_ctx_length=False");
}

}  // namespace

std::shared_ptr<Outbox> start_embeddings(const RequestField& body, TextEncoder& encoder, const std::string& name,
                                         Engine& engine, MemoryBudget& budget) {
  body.allow_only({"model", "input", "encoding_format", "dimensions", "truncate", "user"});
  const auto width = static_cast<int64_t>(encoder.dimensions());
  const size_t dimensions = body["dimensions"].integer(1, width, width);
  const bool as_base64 = body["encoding_format"] && body["encoding_format"].one_of({"float", "base64"}) == "base64";
  const bool truncate = body["truncate"].flag(false);
  EncoderWork work;
  for (const auto& [field, ids] : texts_or_tokens(body["input"], kMostInputs, INT32_MAX)) {
    Tokens bare = field.is_text() ? encoder.tokenize(field.text()) : without_own_frame(field, ids, encoder.tokenizer());
    work.add(field, encoder.frame({std::move(bare)}, truncate), encoder);
  }
  work.items = work.texts.size();
  work.item_of = [dimensions, as_base64](const EncoderWork& done, size_t index) {
    const std::vector<float> vector = unit_vector(done.results[index], dimensions);
    const std::string_view bytes(reinterpret_cast<const char*>(vector.data()), vector.size() * sizeof(float));
    return OrderedJson{{"object", "embedding"},
                       {"index", index},
                       {"embedding", as_base64 ? OrderedJson(text::to_base64(bytes)) : OrderedJson(vector)}};
  };
  const std::string start = start_of_list(name, work.tokens, "data");
  return start_encoding(std::move(work), start, 0, encoder, engine, budget);
}

std::shared_ptr<Outbox> start_ollama_embeddings(const RequestField& body, TextEncoder& encoder, const std::string& name,
                                                Engine& engine, MemoryBudget& budget) {
  body.allow_only({"model", "input", "prompt", "dimensions", "truncate", "options", "keep_alive"});
  const auto width = static_cast<int64_t>(encoder.dimensions());
  const bool is_one = body.has("prompt");
  const RequestField input = body[is_one ? "prompt" : "input"];
  EncoderWork work;
  for (const RequestField& field : is_one || !input.is_list() ? std::vector{input} : input.some_items(1, kMostInputs))
    work.add(field, encoder.frame({encoder.tokenize(field.text())}, body["truncate"].flag(true)), encoder);
  work.items = work.texts.size();
  work.item_of = [dimensions = body["dimensions"].integer(1, width, width)](const EncoderWork& done, size_t index) {
    return OrderedJson(unit_vector(done.results[index], dimensions));
  };
  if (is_one) work.end = "}";
  const std::string start = left_open({{"model", name}, {"prompt_eval_count", work.tokens}}) +
                            (is_one ? R"(,"embedding":)" : R"(,"embeddings":[)");
  return start_encoding(std::move(work), start, 0, encoder, engine, budget);
}

std::shared_ptr<Outbox> start_reranking(const RequestField& body, TextEncoder& encoder, const std::string& name,
                                        Engine& engine, MemoryBudget& budget) {
  body.allow_only({"model", "query", "documents", "top_n", "return_documents", "truncate", "user"});
  const bool truncate = body["truncate"].flag(false), returns_documents = body["return_documents"].flag(false);
  if (body["query"].text().empty()) throw body["query"].refusal("is empty", "give some text");
  const Tokens query = encoder.tokenize(body["query"].text());
  EncoderWork().add(body["query"], encoder.frame({query, {}}, truncate), encoder);
  EncoderWork work;
  std::vector<std::string> documents;
  size_t document_bytes = 0;
  for (const RequestField& item : body["documents"].some_items(1, kMostInputs)) {
    const RequestField field = item.json().is_object() ? item["text"] : item;
    work.add(field, encoder.frame({query, encoder.tokenize(field.text())}, truncate), encoder);
    if (returns_documents) document_bytes += documents.emplace_back(field.text()).size();
  }
  work.items = std::min<size_t>(body["top_n"].integer(1, INT32_MAX, INT32_MAX), work.texts.size());
  work.item_of = [documents = std::move(documents), order = std::vector<size_t>()](const EncoderWork& done,
                                                                                   size_t rank) mutable {
    if (order.empty()) {
      order.resize(done.results.size());
      std::iota(order.begin(), order.end(), 0);
      std::ranges::sort(order, {}, [&](size_t index) { return std::pair(-done.results[index][0], index); });
    }
    OrderedJson item{{"index", order[rank]}, {"relevance_score", relevance_of(done.results[order[rank]][0])}};
    if (!documents.empty()) item["document"] = {{"text", documents[order[rank]]}};
    return item;
  };
  const std::string start = start_of_list(name, work.tokens, "results");
  return start_encoding(std::move(work), start, document_bytes, encoder, engine, budget);
}

}  // namespace hexcast::server
