#include "quantize/excerpt.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "quantize/linear_algebra.h"

namespace hexcast {
namespace {

// Short passages share a call, so that the weights are read once for about this many rows.
constexpr int32_t kRowsPerCall = 264;

// The nodes, behind an embedding whose table holds their input: token i is row i of the states.
Graph excerpt_of(const Graph& graph, NodeSpan nodes, const Matrix& states) {
  Graph excerpt;
  const auto copy_constant = [&](ValueId id) {
    return excerpt.add_constant(graph.value(id).name, graph.value(id).constant);
  };
  const ValueId tokens = excerpt.add_input("tokens", {kTokens});
  const ValueId positions = excerpt.add_input("positions", {kTokens});
  std::map<ValueId, ValueId> renamed{{kAbsent, kAbsent}};
  renamed[graph.nodes()[nodes.first].inputs[0]] =
      excerpt.add_node(Op::Embedding, "states", {tokens, excerpt.add_constant("states.table", to_weight(states))});
  for (const Node& node : graph.nodes()) {
    if (node.op != Op::RotaryAngles) continue;
    renamed[node.output] =
        excerpt.add_node(node.op, node.name, {positions, copy_constant(node.inputs[1])}, node.attributes);
  }
  for (size_t index = nodes.first; index < nodes.end; ++index) {
    const Node& node = graph.nodes()[index];
    std::vector<ValueId> inputs;
    for (const ValueId id : node.inputs) inputs.push_back(renamed.contains(id) ? renamed[id] : copy_constant(id));
    renamed[node.output] = excerpt.add_node(node.op, node.name, std::move(inputs), node.attributes);
  }
  return excerpt;
}

// The part of a cell that belongs to these nodes.
std::span<const float> cell_part(const Layers& parts, NodeSpan nodes, std::span<const float> cell) {
  const auto offset_at = [&](size_t node) {
    const auto layer = std::ranges::lower_bound(parts.layers, node, {}, &NodeSpan::first);
    return layer == parts.layers.end() ? parts.cell_size() : parts.mixers[layer - parts.layers.begin()].offset;
  };
  return cell.first(offset_at(nodes.end)).subspan(offset_at(nodes.first));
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
  for (int32_t i = 0; i < count; ++i) {
    graph.weight(*parts.embedding, 1)->read_row(passages[i].sink_token, states.row(i).data());
    rows.push_back({.token = i, .sequence = i, .wants_output = true, .cell = pool.claim(i, 0)});
  }
  const Graph excerpt = excerpt_of(graph, nodes_before_head(parts, 0), states);
  const auto decoder = cpu::make_decoder(
      excerpt, threads, {.arithmetic = cpu::Arithmetic::Float, .cells = pool.capacity(), .resident_bytes = 0});
  decoder->forward(rows, pool, states.values);
  for (int32_t i = 0; i < count; ++i) {
    passages[i].sink_cell.resize(parts.cell_size());
    decoder->read_cell(rows[i].cell, passages[i].sink_cell);
  }
  return states;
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
  const Graph excerpt = excerpt_of(graph, run.nodes, states);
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
