#include "backend/recurrent_state.h"

#include <algorithm>
#include <array>

#include "graph/blocks.h"

namespace hexcast {
namespace {

void fold_record(const RecurrentLayer& layer, const float* record, float* checkpoint) {
  const DeltaLayout& layout = layer.layout;
  float* line = checkpoint;
  for (int64_t head = 0; head < layout.value_heads; ++head) {
    const float* key = record + layer.keys() + head / (layout.value_heads / layout.key_heads) * layout.key_size;
    const float* update = record + layer.updates() + head * layout.value_size;
    const float decay = record[layer.decays() + head];
    for (int64_t i = 0; i < layout.key_size; ++i, line += layout.value_size) {
      std::transform(line, line + layout.value_size, update, line,
                     [decay, factor = key[i]](float held, float added) { return decay * held + factor * added; });
    }
  }
  std::copy_n(record, layout.channels(),
              std::shift_left(line, checkpoint + layer.checkpoint_size(), layout.channels()));
}

}  // namespace

Lineage::Lineage(const Decoder::State& state) : start(state.get()) {
  for (; start != nullptr && start->checkpoint.empty(); start = start->previous.get()) links.push_back(start);
  std::ranges::reverse(links);
}

RecurrentStates::RecurrentStates(const Graph& graph) {
  int64_t in_cell = 0;
  for (const Node& node : graph.nodes()) {
    const BlockState state = state_of(graph, node);
    if (state.kind == BlockState::Recurrent)
      layers_.push_back(
          {DeltaLayout(node.attributes), empty() ? 0 : checkpoint_size(), empty() ? 0 : record_size(), in_cell});
    in_cell += state.width();
  }
}

void RecurrentStates::write_cell(int32_t cell, std::span<const float> states) {
  if (empty()) return;
  RecurrentState first;
  for (const RecurrentLayer& layer : layers_)
    std::ranges::copy(states.subspan(layer.in_cell, layer.record_size()), std::back_inserter(first.record));
  first_tokens_[cell] = std::make_shared<const RecurrentState>(std::move(first));
}

void RecurrentStates::read_cell(int32_t cell, std::span<float> states) const {
  for (const RecurrentLayer& layer : layers_)
    std::copy_n(&first_tokens_.at(cell)->record.at(layer.in_record), layer.record_size(), &states[layer.in_cell]);
}

std::vector<Row> RecurrentStates::with_replays(std::span<const Row> rows, const CellPool& pool) {
  std::vector<Row> all;
  for (const Row& row : rows) {
    if (row.position > 0 && (all.empty() || all.back().sequence != row.sequence)) {
      Decoder::State& state = current_[row.sequence];
      if (row.position == 1) {
        std::array<int32_t, 1> first{};
        pool.find_earlier(row, first);
        if (auto found = first_tokens_.extract(first[0])) state = std::move(found.mapped());
      }
      if (!state || state->row.position + 1 != row.position)
        throw internal_error("a recurrent state does not end where its sequence goes on");
      const auto start = std::ssize(all);
      for (; state && state->needs_replay(); state = Decoder::State(state->previous)) {
        Row& again = *all.insert(all.begin() + start, state->row);
        again.sequence = row.sequence;
        again.wants_output = again.saves_state = false;
        again.lineage = 0;
        again.is_replayed = true;
      }
    }
    all.push_back(row);
  }
  return all;
}

void RecurrentStates::advance(const Decoder::State& state) {
  current_[state->row.sequence] = state;
  if (state->row.saves_state) saved_.push_back(state);
  if (state->row.position == 0) first_tokens_[state->row.cell] = state;
}

std::vector<float> RecurrentStates::folded(const Decoder::State& state) const {
  const auto [start, links] = Lineage(state);
  std::vector<float> checkpoint = start != nullptr ? start->checkpoint : std::vector<float>(checkpoint_size());
  for (const RecurrentLayer& layer : layers_) {
    for (const RecurrentState* link : links)
      fold_record(layer, &link->record.at(layer.in_record), &checkpoint[layer.in_checkpoint]);
  }
  return checkpoint;
}

}  // namespace hexcast
