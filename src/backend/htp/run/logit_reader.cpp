#include "backend/htp/run/logit_reader.h"

#include <cmath>
#include <numeric>

#include "backend/cpu/float_ops.h"
#include "backend/htp/npu_graph.h"
#include "backend/htp/run/overflow.h"
#include "graph/coarse_head.h"

namespace hexcast::htp {
namespace {

const Node& last_norm(const Graph& graph) { return graph.producer(graph.nodes().back().inputs[0]); }

std::span<const uint16_t> stored_logits(const HeadRow& row, size_t port) {
  const auto width = static_cast<size_t>(row.head->outputs[port].shape.back());
  return {reinterpret_cast<const uint16_t*>(row.ports[port]) + row.index * width, width};
}

int64_t dot_product(std::span<const int16_t> x, const int8_t* weights) {
  constexpr size_t kSafeTerms = 512;  // their sum fits 32 bits
  int64_t total = 0;
  for (size_t first = 0; first < x.size(); first += kSafeTerms) {
    int32_t sum = 0;
    for (size_t i = first; i < std::min(first + kSafeTerms, x.size()); ++i)
      sum += x[i] * static_cast<int16_t>(weights[i]);
    total += sum;
  }
  return total;
}

}  // namespace

LogitReader::LogitReader(const Graph& graph)
    : head_(*graph.weight(graph.nodes().back(), 1)),
      epsilon_(last_norm(graph).number("epsilon")),
      softcap_(softcap_of(graph.nodes().back().attributes)),
      stream_(head_.values.columns()) {
  const std::optional<CoarseHead> coarse = coarse_head_of(graph);
  if (!coarse) return;
  if (head_.values.dtype() != DType::I8)
    throw Error("the bundle's head does not have 8 bits", "compile the model again");
  mean_row_ = coarse->mean_row->to_floats();
  if (const Weight* gains = graph.weight(last_norm(graph), 1)) gains_ = gains->to_floats();
  if (const Weight* biases = graph.weight(graph.nodes().back(), 2)) biases_ = biases->to_floats();
}

float LogitReader::normalize(const HeadRow& row, Input& input) {
  Encoding::of(row.head->inputs.front()).decode(row.stream, stream_);
  const double squares = std::inner_product(stream_.begin(), stream_.end(), stream_.begin(), 0.0);
  const float factor = 1 / std::sqrt(static_cast<float>(squares / static_cast<double>(stream_.size())) + epsilon_);
  float largest = std::numeric_limits<float>::min();
  for (size_t i = 0; i < stream_.size(); ++i) {
    stream_[i] *= gains_.empty() ? factor : factor * gains_[i];
    largest = std::max(largest, std::abs(stream_[i]));
  }
  input.scale = largest / INT16_MAX;
  input.steps.resize(stream_.size());
  std::ranges::transform(stream_, input.steps.begin(), [&](float value) {
    return static_cast<int16_t>(value / largest * INT16_MAX + std::copysign(0.5F, value));
  });
  return std::inner_product(stream_.begin(), stream_.end(), mean_row_.begin(), 0.0F);
}

bool LogitReader::read(const HeadRow& row, int32_t sequence, int32_t position, std::span<float> logits) {
  const bool is_coarse = !mean_row_.empty();
  const float shift = is_coarse ? normalize(row, inputs_[sequence]) : 0;
  float* next = logits.data();
  for (size_t port = 0; port < row.ports.size(); ++port) {
    const auto decode = [shift, scale = row.head->outputs[port].scale, offset = row.head->outputs[port].offset](
                            uint16_t stored) { return scale * static_cast<float>(stored + offset) + shift; };
    next = std::ranges::transform(stored_logits(row, port), next, decode).out;
  }
  const bool is_whole = is_coarse || !is_clipped(logits, row.head->outputs.front());
  cpu::apply_softcap(softcap_, logits);
  if (!is_coarse) return is_whole;

  const std::span<Candidate> best = likeliest(row, CoarseHead::kRescored);
  const Encoding encoding = Encoding::of(row.head->outputs.front());
  if (best.back().weight >= encoding.range().high - encoding.scale / 2) return false;
  inputs_[sequence].position = position;
  rescore(sequence, position, best);
  for (const auto [logit, token] : best) logits[token] = logit;
  return true;
}

std::span<Candidate> LogitReader::likeliest(const HeadRow& row, size_t count) {
  top_.start(count);
  for (size_t port = 0; port < row.ports.size(); ++port) top_.see(stored_logits(row, port));
  const std::span<Candidate> best = top_.finish();
  const Port& port = row.head->outputs.front();
  for (Candidate& each : best) each.weight = port.scale * (each.weight + static_cast<float>(port.offset));
  return best;
}

bool LogitReader::rescore(int32_t sequence, int32_t position, std::span<Candidate> candidates) const {
  const auto found = inputs_.find(sequence);
  if (found == inputs_.end() || found->second.position != position) return false;
  const Input& input = found->second;
  for (auto& [logit, token] : candidates) {
    const int64_t sum = dot_product(input.steps, &head_.values.as<int8_t>()[token * input.steps.size()]);
    logit = static_cast<float>(sum) * input.scale * head_.scales.as<float>()[token] +
            (biases_.empty() ? 0 : biases_[token]);
    cpu::apply_softcap(softcap_, {&logit, 1});
  }
  return true;
}

void LogitReader::forget(int32_t sequence) {
  if (const auto found = inputs_.find(sequence); found != inputs_.end()) found->second.position = -1;
}

}  // namespace hexcast::htp
