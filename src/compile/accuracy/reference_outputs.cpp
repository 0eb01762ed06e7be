#include "compile/accuracy/reference_outputs.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/random.h"
#include "runtime/decoder/evaluate.h"
#include "runtime/decoder/sampler.h"

namespace hexcast {
namespace {

// A successor is kept for sure if it is at least this likely; so a row keeps at most the inverse of it.
constexpr float kSureShare = 1.0F / 4096;
constexpr size_t kFloatChunk = 128;

Tensor integers(std::vector<int32_t> values) {
  const Shape shape{std::ssize(values)};
  return {DType::I32, shape, std::move(values)};
}

}  // namespace

ReferenceOutputs::ReferenceOutputs(const Graph& checkpoint, const Corpus& texts, ThreadPool& threads,
                                   Reporter& reporter, std::span<const PictureRows> rows) {
  Progress progress(reporter, "Running the float model", static_cast<double>(token_count(texts)));
  Session session =
      Session::exact(checkpoint, threads, static_cast<int32_t>(std::ranges::max(texts, {}, &Tokens::size).size()));
  RowPlacer placer(rows, checkpoint, session);
  Random random(1);
  Tokens tokens, text_ends, favourites, successors, row_ends;
  std::vector<float> log_probabilities;
  for (const Tokens& text : texts) {
    tokens.insert(tokens.end(), text.begin(), text.end());
    text_ends.push_back(static_cast<int32_t>(tokens.size()));
    for_each_logit_row(session, placer.place(text), kFloatChunk,
                       [&](size_t /*position*/, std::span<const float> logits) {
                         const std::vector<float> logs = log_softmax(logits);
                         double gathered = random.uniform() * kSureShare;
                         for (size_t token = 0; token < logs.size(); ++token) {
                           gathered += std::min(std::exp(logs[token]), kSureShare);
                           if (gathered < kSureShare) continue;
                           gathered -= kSureShare;
                           successors.push_back(static_cast<int32_t>(token));
                           log_probabilities.push_back(logs[token]);
                         }
                         row_ends.push_back(static_cast<int32_t>(successors.size()));
                         favourites.push_back(likeliest(logits));
                         progress.advance();
                       });
  }
  checkpoint.release_pages();
  tensors_["log_probabilities"] = Tensor(DType::F32, {std::ssize(successors)}, std::move(log_probabilities));
  tensors_["tokens"] = integers(std::move(tokens));
  tensors_["text_ends"] = integers(std::move(text_ends));
  tensors_["favourites"] = integers(std::move(favourites));
  tensors_["successors"] = integers(std::move(successors));
  tensors_["row_ends"] = integers(std::move(row_ends));
}

void ReferenceOutputs::attach(std::string_view kind, const ReferenceOutputs& further) {
  for (const auto& [name, tensor] : further.tensors_) tensors_[std::string(kind) + name] = tensor;
}

std::optional<ReferenceOutputs> ReferenceOutputs::attached(std::string_view kind) const {
  TensorMap own;
  for (const auto& [name, tensor] : tensors_) {
    if (name.starts_with(kind)) own[name.substr(kind.size())] = tensor;
  }
  return own.empty() ? std::nullopt : std::optional(ReferenceOutputs(std::move(own)));
}

Accuracy ReferenceOutputs::measure(Session& session, size_t chunk, std::string_view task, Reporter& reporter,
                                   RowPlacer* placer) const {
  const auto list = [&](const char* name) { return tensors_.at(name).as<int32_t>(); };
  const std::span<const float> expected = tensors_.at("log_probabilities").as<float>();
  const std::span<const int32_t> successors = list("successors");
  const auto count = static_cast<double>(list("favourites").size());
  Progress progress(reporter, task, count);
  Accuracy accuracy;
  int32_t entry = 0, text_start = 0;
  for (const int32_t text_end : list("text_ends")) {
    const auto stored = list("tokens").first(text_end).subspan(std::exchange(text_start, text_end));
    const Tokens text = placer != nullptr ? placer->place(stored) : Tokens(stored.begin(), stored.end());
    for_each_logit_row(session, text, chunk, [&](size_t /*position*/, std::span<const float> logits) {
      const std::vector<float> actual = log_softmax(logits);
      for (const int32_t end = list("row_ends")[accuracy.tokens]; entry < end; ++entry) {
        const float weight = std::max(std::exp(expected[entry]), kSureShare);
        accuracy.kl += weight * (expected[entry] - actual.at(successors[entry]));
      }
      accuracy.top1 += likeliest(logits) == list("favourites")[accuracy.tokens] ? 1 : 0;
      ++accuracy.tokens;
      progress.advance();
    });
  }
  accuracy.kl = std::max(accuracy.kl / count, 0.0);
  accuracy.top1 /= count;
  return accuracy;
}

}  // namespace hexcast
