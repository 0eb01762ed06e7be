#pragma once

#include <functional>
#include <optional>
#include <span>

#include "base/progress.h"
#include "runtime/decoder/session.h"

namespace hexcast {

// How many tokens lead up to the end of the text's last picture. No one asks what follows a picture's row.
size_t pictured_length(std::span<const int32_t> text);

// Runs a text from its start in calls of `chunk` tokens, and shows `on_row` the logits of each after its pictures.
void for_each_logit_row(Session& session, std::span<const int32_t> text, size_t chunk,
                        const std::function<void(size_t position, std::span<const float> logits)>& on_row);

// The natural logarithms of the probabilities.
std::vector<float> log_softmax(std::span<const float> logits);

struct Evaluation {
  std::optional<double> perplexity;  // of a text of two tokens or more
  std::optional<double> kl;          // the mean over tokens, in nats, from the reference
  std::optional<double> top1;        // how often the two agree on the likeliest token
};

// Adds up an Evaluation, a row of logits at a time.
class Comparison {
 public:
  // `expected` is empty without a reference.
  void add(std::span<const float> logits, std::span<const float> expected, std::optional<int32_t> next);
  [[nodiscard]] Evaluation result() const;

 private:
  double surprise_ = 0, foreseen_ = 0;
  double kl_ = 0, agreements_ = 0, compared_ = 0;
};

// A model, and a text with that model's keys for any pictures.
struct Reading {
  Session& session;
  std::span<const int32_t> text;
};
// `on_logits` gets the subject's rows, in order.
Evaluation evaluate(Reading subject, std::optional<Reading> reference, size_t chunk,
                    const std::function<void(std::span<const float>)>& on_logits, Reporter& reporter);

}  // namespace hexcast
