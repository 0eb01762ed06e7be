#include "runtime/decoder/attention_sink.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "backend/cpu/decoder/cpu_decoder.h"
#include "graph/adapters.h"
#include "graph/layers.h"

namespace hexcast {
namespace {

std::string cell_name(int32_t token) { return fmt::format("{}.cell", token); }
std::string logits_name(int32_t token) { return fmt::format("{}.logits", token); }

}  // namespace

AttentionSink AttentionSinks::get(int32_t token, const float* embedding) const {
  if (stored_.contains(cell_name(token))) {
    return {stored_.at(cell_name(token)).to_floats(), stored_.at(logits_name(token)).to_floats()};
  }
  const Graph& graph = graph_();
  const Layers parts(graph);
  AttentionSink first{std::vector<float>(parts.cell_size()), std::vector<float>(parts.vocabulary)};
  CellPool pool(1);
  const auto [own, adapter] = FirstToken::of(token, parts.vocabulary);
  const std::array row{
      Row{.token = own, .wants_output = true, .cell = pool.claim(0, 0), .embedding = embedding, .adapter = adapter}};
  const auto decoder =
      cpu::make_decoder(graph, *threads_, {.arithmetic = cpu::Arithmetic::Float, .cells = 1, .resident_bytes = 0});
  decoder->forward(row, pool, first.logits);
  decoder->read_cell(0, first.cell);
  const auto correction = std::ranges::find(graph.values(), kCorrection, &Value::name);
  if (correction != graph.values().end() && correction->shape == Shape{parts.cell_size()})
    std::ranges::transform(first.cell, correction->constant.to_floats(), first.cell.begin(), std::plus());
  graph.release_pages();
  return first;
}

TensorMap AttentionSinks::tabulate(std::span<const int32_t> tokens) const {
  TensorMap table;
  for (const int32_t token : tokens) {
    const AttentionSink first = get(token);
    table[cell_name(token)] = Tensor(DType::F32, {std::ssize(first.cell)}, first.cell);
    table[logits_name(token)] = Tensor(DType::F32, {std::ssize(first.logits)}, first.logits);
  }
  return table;
}

}  // namespace hexcast
