#include "runtime/decoder/evaluate.h"

#include <algorithm>
#include <cmath>

#include "runtime/decoder/sampler.h"

namespace hexcast {
namespace {

std::span<const float> feed_chunk(Session& session, std::span<const int32_t> text, size_t first, size_t chunk) {
  const std::span<const int32_t> part = text.subspan(first, std::min(chunk, text.size() - first));
  const size_t held = session.truncate(first == pictured_length(text) ? 0 : first);
  return session.feed({text.subspan(held, first - held + part.size()), part.size()});
}

double divergence(const std::vector<float>& expected, const std::vector<float>& actual) {
  double sum = 0;
  for (size_t i = 0; i < expected.size(); ++i) sum += std::exp(expected[i]) * (expected[i] - actual[i]);
  return sum;
}

}  // namespace

size_t pictured_length(std::span<const int32_t> text) {
  return text.rend() - std::find_if(text.rbegin(), text.rend(), [](int32_t token) { return token < 0; });
}

void for_each_logit_row(Session& session, std::span<const int32_t> text, size_t chunk,
                        const std::function<void(size_t, std::span<const float>)>& on_row) {
  const size_t width = session.vocabulary();
  for (size_t first = pictured_length(text); first < text.size(); first += chunk) {
    const std::span<const float> logits = feed_chunk(session, text, first, chunk);
    for (size_t row = 0; row < logits.size() / width; ++row) on_row(first + row, logits.subspan(row * width, width));
  }
}

std::vector<float> log_softmax(std::span<const float> logits) {
  const float largest = std::ranges::max(logits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - largest);
  const auto log_sum = static_cast<float>(std::log(sum));
  std::vector<float> result(logits.size());
  std::ranges::transform(logits, result.begin(), [=](float logit) { return logit - largest - log_sum; });
  return result;
}

void Comparison::add(std::span<const float> logits, std::span<const float> expected, std::optional<int32_t> next) {
  const std::vector<float> actual = log_softmax(logits);
  if (next) {
    surprise_ -= actual[*next];
    ++foreseen_;
  }
  if (expected.empty()) return;
  kl_ += divergence(log_softmax(expected), actual);
  agreements_ += likeliest(expected) == likeliest(logits) ? 1 : 0;
  ++compared_;
}

Evaluation Comparison::result() const {
  Evaluation result;
  if (foreseen_ > 0) result.perplexity = std::exp(surprise_ / foreseen_);
  if (compared_ > 0) {
    result.kl = std::max(0.0, kl_ / compared_);
    result.top1 = agreements_ / compared_;
  }
  return result;
}

Evaluation evaluate(Reading subject, std::optional<Reading> reference, size_t chunk,
                    const std::function<void(std::span<const float>)>& on_logits, Reporter& reporter) {
  const std::span<const int32_t> text = subject.text;
  const size_t start = pictured_length(text);
  Progress progress(reporter, "Evaluating", static_cast<double>(text.size() - start));
  Comparison comparison;
  std::span<const float> expected;
  for_each_logit_row(subject.session, text, chunk, [&](size_t position, std::span<const float> logits) {
    on_logits(logits);
    const size_t row = (position - start) % chunk;
    if (reference && row == 0) expected = feed_chunk(reference->session, reference->text, position, chunk);
    comparison.add(logits, reference ? expected.subspan(row * logits.size(), logits.size()) : expected,
                   position + 1 < text.size() ? std::optional(text[position + 1]) : std::nullopt);
    if (row + 1 == chunk) progress.advance(static_cast<double>(chunk));
  });
  return comparison.result();
}

}  // namespace hexcast
