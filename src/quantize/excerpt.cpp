#include "quantize/excerpt.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <utility>

#include "quantize/linear_algebra.h"

namespace hexcast {
namespace {

// Short passages share a call, so that the weights are read once for about this many rows.
constexpr int32_t kRowsPerCall = 264;

// The layers before these nodes whose caches they borrow.
std::set<int> lenders_to(const Layers& parts, NodeSpan nodes) {
  std::set<int> lenders;
  for (int layer = 0; layer < parts.count(); ++layer) {
    const size_t first = parts.layers[layer].first;
    const int source = parts.mixers[layer].source;
    if (first >= nodes.first && first < nodes.end && source >= 0 && parts.layers[source].first < nodes.first)
      lenders.insert(source);
  }
  return lenders;
}

// The nodes, behind embeddings whose tables hold their inputs: token i is row i of the states. `tokens` has the true
// ones, which repeat. The lenders' attention runs first.
Graph excerpt_of(const Graph& graph, NodeSpan nodes, const Matrix& states, const std::vector<int32_t>& tokens,
                 std::span<const Passage> passages) {
  const Layers parts(graph);
  Graph excerpt;
  const ValueId row_numbers = excerpt.add_input("tokens", {kTokens});
  std::map<ValueId, ValueId> renamed{{kAbsent, kAbsent},
                                     {graph.inputs()[1], excerpt.add_input("positions", {kTokens})}};
  const auto look_up = [&](ValueId id, Weight table) {
    renamed[id] = excerpt.add_node(Op::Embedding, graph.value(id).name,
                                   {row_numbers, excerpt.add_constant("rows", std::move(table))});
  };
  const auto look_up_rows = [&](ValueId id, const Weight& table, const std::vector<int32_t>& places) {
    look_up(id, {Tensor::derived({states.rows, table.values.columns()}, table.values,
                                 [table, places](const Tensor& /*source*/, int64_t row, float* out) {
                                   table.read_row(places[row % places.size()], out);
                                 })});
  };
  const auto copy_node = [&](const Node& node) {
    std::vector<ValueId> inputs;
    for (const ValueId id : node.inputs)
      inputs.push_back(renamed.contains(id) ? renamed[id]
                                            : excerpt.add_constant(graph.value(id).name, graph.value(id).constant));
    renamed[node.output] = excerpt.add_node(node.op, node.name, std::move(inputs), node.attributes);
  };

  const std::span own = std::span(graph.nodes()).subspan(nodes.first, nodes.end - nodes.first);
  look_up(own.front().inputs[0], to_weight(states));
  for (const Node& node : graph.nodes()) {
    const auto reads_it = [&](const Node& reader) { return std::ranges::count(reader.inputs, node.output) != 0; };
    if (node.op == Op::RotaryAngles) copy_node(node);
    if (node.op == Op::Embedding && !renamed.contains(node.output) && std::ranges::any_of(own, reads_it))
      look_up_rows(node.output, *graph.weight(node, 1), tokens);
  }
  for (const int lender : lenders_to(parts, nodes)) {
    Matrix inputs(0, parts.width);
    for (const Passage& passage : passages)
      std::ranges::copy(passage.shared_inputs.at(lender)->values, std::back_inserter(inputs.values));
    std::vector<int32_t> places(inputs.rows = std::ssize(tokens));
    std::iota(places.begin(), places.end(), 0);
    look_up_rows(parts.mixers[lender].node->inputs[attention::X], to_weight(std::move(inputs)), places);
    copy_node(*parts.mixers[lender].node);
  }
  std::ranges::for_each(own, copy_node);
  return excerpt;
}

// The part of a cell that belongs to the excerpt of these nodes.
std::vector<float> cell_part(const Layers& parts, NodeSpan nodes, std::span<const float> cell) {
  const std::set<int> lenders = lenders_to(parts, nodes);
  std::vector<float> part;
  for (int layer = 0; layer < parts.count(); ++layer) {
    if (const size_t first = parts.layers[layer].first;
        lenders.contains(layer) || (first >= nodes.first && first < nodes.end))
      std::ranges::copy(parts.mixers[layer].part_of(cell), std::back_inserter(part));
  }
  return part;
}

class Recorder : public cpu::Observer {
 public:
  Recorder(const ExcerptRun& run, const Graph& excerpt, int64_t rows)
      : run_(run), lookups_(excerpt.nodes().size() - (run.nodes.end - run.nodes.first)), rows_(rows) {}

  void see(size_t node, std::string_view inner_name, std::span<const float> values, int64_t columns) override {
    if (node < lookups_) return;
    const auto found = run_.taps->find({run_.nodes.first + node - lookups_, inner_name});
    if (found == run_.taps->end()) return;
    Matrix& kept = found->second;
    kept.values.reserve(rows_ * columns);
    kept.values.insert(kept.values.end(), values.begin(), values.end());
    kept.rows += std::ssize(values) / columns;
    kept.columns = columns;
  }

 private:
  const ExcerptRun& run_;
  size_t lookups_;
  int64_t rows_;
};

}  // namespace

std::vector<Passage> to_passages(std::span<const std::vector<int32_t>> texts) {
  std::vector<Passage> passages;
  for (const std::vector<int32_t>& text : texts) passages.push_back({text.front(), {}, {text.begin() + 1, text.end()}});
  return passages;
}

std::vector<Passage> pieces_of(std::span<const Passage> passages, size_t count, size_t length) {
  std::vector<int32_t> all;
  for (const Passage& passage : passages) {
    all.push_back(passage.sink_token);
    all.insert(all.end(), passage.rest.begin(), passage.rest.end());
  }
  length = std::min(length, all.size());
  std::vector<std::vector<int32_t>> pieces;
  for (size_t i = 0; i < count; ++i) {
    const std::span piece = std::span(all).subspan((all.size() - length) * (2 * i + 1) / (2 * count), length);
    pieces.emplace_back(piece.begin(), piece.end());
  }
  return to_passages(pieces);
}

std::vector<Passage> sinks_alone(std::span<const Passage> passages) {
  std::vector<Passage> sinks;
  for (const Passage& passage : passages) sinks.push_back({passage.sink_token, {}, {passage.sink_token}, false});
  return sinks;
}

Matrix open_passages(std::span<Passage> passages, const Graph& graph, ThreadPool& threads) {
  const Layers parts(graph);
  const auto count = static_cast<int32_t>(passages.size());
  CellPool pool(count * CellPool::kPageCells);
  Matrix states(count, parts.width);
  std::vector<Row> rows;
  std::vector<int32_t> tokens;
  for (int32_t i = 0; i < count; ++i) {
    tokens.push_back(passages[i].sink_token);
    graph.weight(*parts.embedding, 1)->read_row(passages[i].sink_token, states.row(i).data());
    rows.push_back({.token = i, .sequence = i, .wants_output = true, .cell = pool.claim(i, 0)});
  }
  const Graph excerpt = excerpt_of(graph, nodes_before_head(parts, 0), states, tokens, passages);
  const auto decoder = cpu::make_decoder(
      excerpt, threads, {.arithmetic = cpu::Arithmetic::Float, .cells = pool.capacity(), .resident_bytes = 0});
  decoder->forward(rows, pool, states.values);
  for (int32_t i = 0; i < count; ++i) {
    passages[i].sink_cell.resize(parts.cell_size());
    decoder->read_cell(rows[i].cell, passages[i].sink_cell);
  }
  return states;
}

void keep_shared_inputs(std::span<Passage> passages, const Graph& graph, ThreadPool& threads) {
  const Layers parts(graph);
  std::map<Tap, Matrix> taps;
  std::map<int, Tap> lenders;
  for (const Mixer& mixer : parts.mixers) {
    if (mixer.state.kind != BlockState::Borrowed) continue;
    taps.emplace(lenders[mixer.source] = {parts.layers[mixer.source].first, inner::kOutput}, Matrix(0, 0));
  }
  if (lenders.empty() || passages.empty()) return;
  const NodeSpan nodes{parts.layers.front().first, parts.layers[lenders.rbegin()->first].end};
  run_excerpt(graph, {nodes, cpu::Arithmetic::Integer, &taps}, embed(graph, passages), passages, threads);
  for (const auto& [layer, tap] : lenders) {
    auto next = taps.at(tap).values.begin();
    for (Passage& passage : passages) {
      Matrix own(std::ssize(passage.rest), parts.width);
      std::copy_n(std::exchange(next, next + std::ssize(own.values)), own.values.size(), own.values.begin());
      passage.shared_inputs[layer] = std::make_shared<const Matrix>(std::move(own));
    }
  }
}

Matrix embed(const Graph& graph, std::span<const Passage> passages) {
  const Layers parts(graph);
  const Weight& table = *graph.weight(*parts.embedding, 1);
  Matrix states(0, parts.width);
  for (const Passage& passage : passages) {
    states.values.resize(states.values.size() + passage.rest.size() * parts.width);
    for (const int32_t token : passage.rest) table.read_row(token, states.row(states.rows++).data());
  }
  table.values.release_pages();
  return states;
}

Matrix run_excerpt(const Graph& graph, const ExcerptRun& run, const Matrix& states, std::span<const Passage> passages,
                   ThreadPool& threads) {
  const Layers parts(graph);
  std::vector<int32_t> tokens;
  for (const Passage& passage : passages) tokens.insert(tokens.end(), passage.rest.begin(), passage.rest.end());
  const Graph excerpt = excerpt_of(graph, run.nodes, states, tokens, passages);
  int32_t longest = 0;
  for (const Passage& passage : passages) longest = std::max(longest, static_cast<int32_t>(passage.rest.size()) + 1);
  const int32_t at_once = std::max(1, kRowsPerCall / longest);
  const int32_t cells = at_once * (longest + CellPool::kPageCells);
  Recorder recorder(run, excerpt, states.rows);
  const auto decoder = cpu::make_decoder(excerpt, threads,
                                         {.arithmetic = run.arithmetic,
                                          .cells = cells,
                                          .observer = run.taps != nullptr ? &recorder : nullptr,
                                          .resident_bytes = cpu::kModestResidentBytes});

  Matrix result(states.rows, excerpt.width(excerpt.output()));
  for (int32_t done = 0, next = 0; done < states.rows;) {
    CellPool pool(cells);
    const std::span<float> outputs = std::span(result.values).subspan(done * result.columns);
    std::vector<Row> rows;
    for (int32_t sequence = 0, room = cells; done < states.rows; ++sequence, ++next) {
      const Passage& passage = passages[next % passages.size()];
      room -= static_cast<int32_t>(passage.rest.size()) + 1 + CellPool::kPageCells;
      if (room < 0) break;
      int32_t position = 0;
      if (passage.has_sink)
        decoder->write_cell(pool.claim(sequence, position++), cell_part(parts, run.nodes, passage.sink_cell));
      for (size_t i = 0; i < passage.rest.size(); ++i, ++position)
        rows.push_back({done++, position, sequence, true, pool.claim(sequence, position)});
    }
    if (!rows.empty()) decoder->forward(rows, pool, outputs);
  }
  excerpt.release_pages();
  return result;
}

NodeSpan nodes_before_head(const Layers& parts, int first_layer) {
  return {first_layer < parts.count() ? parts.layers[first_layer].first : parts.head.first, parts.head.end - 1};
}

std::vector<float> norm_factors(const Matrix& states, const Node& norm) {
  const float epsilon = norm.number("epsilon");
  std::vector<float> factors(states.rows);
  for (int64_t r = 0; r < states.rows; ++r) {
    const std::span<const float> row = states.row(r);
    const float sum = std::transform_reduce(row.begin(), row.end(), row.begin(), 0.0F);
    factors[r] = 1 / std::sqrt(sum / static_cast<float>(states.columns) + epsilon);
  }
  return factors;
}

std::vector<float> error_weights(const Graph& graph, Branch branch, const Matrix& output, const Matrix& states) {
  return branch.ends_in_norm() ? norm_factors(output, graph.nodes()[branch.op + 1])
                               : norm_factors(states, graph.nodes()[branch.add + 1]);
}

}  // namespace hexcast
