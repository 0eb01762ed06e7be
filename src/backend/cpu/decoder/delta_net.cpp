#include "backend/cpu/decoder/delta_net.h"

#include <algorithm>
#include <cmath>
#include <functional>

namespace hexcast::cpu {
namespace {

bool ends_page(const Row& row) { return (row.position + 1) % kPageCells == 0; }

// Where Q's, K's or V's channels begin among all.
int64_t first_channel(const DeltaLayout& layout, size_t part) {
  return static_cast<int64_t>(part) * layout.widths()[0];
}

float softplus(float x) { return std::max(x, 0.F) + std::log1p(std::exp(-std::abs(x))); }

}  // namespace

void DeltaNets::plan(std::span<const Row> rows) {
  runs_.clear();
  next_layer_ = 0;
  if (states_->empty()) return;
  after_.assign(rows.size(), nullptr);
  for (int64_t first = 0, end = 0; first < std::ssize(rows); first = end) {
    while (end < std::ssize(rows) && rows[end].sequence == rows[first].sequence) ++end;
    const Decoder::State before = states_->before(rows[first]);
    runs_.push_back({first, end, before, Lineage(before)});
    bool is_needed = true;
    for (int64_t row = end; row-- > first;) {
      if (!is_needed && !rows[row].saves_state && rows[row].position > 0) continue;
      RecurrentState& state = *(after_[row] = std::make_shared<RecurrentState>(RecurrentState{.row = rows[row]}));
      ends_page(rows[row]) ? state.checkpoint.resize(states_->checkpoint_size())
                           : state.record.resize(states_->record_size());
      is_needed = !ends_page(rows[row]);
    }
    for (int64_t row = first; row < end; ++row) {
      if (after_[row] && !ends_page(rows[row])) after_[row]->previous = row > first ? after_[row - 1] : before;
    }
  }
}

void DeltaNets::finish() {
  for (const Decoder::State state : after_) {
    if (state) states_->advance(state);
  }
  after_.clear();
  runs_.clear();
}

// What a convolution read for a row, which may lie before the run; null for zeros.
const float* DeltaNets::earlier_input(const Work& work, const Run& run, int64_t row, size_t part) {
  const DeltaLayout& layout = work.layer.layout;
  if (row >= run.first) return work.projected[part] + row * layout.widths()[part];
  const int64_t link = std::ssize(run.lineage.links) - (run.first - row), channel = first_channel(layout, part);
  if (link >= 0) return &run.lineage.links[link]->record[work.layer.in_record + channel];
  if (run.lineage.start == nullptr) return nullptr;
  return &run.lineage.start->checkpoint[work.layer.in_checkpoint + work.layer.checkpoint_size() +
                                        link * layout.channels() + channel];
}

void DeltaNets::convolve(Pass& pass, const Work& work) const {
  const DeltaLayout& layout = work.layer.layout;
  for_each_row(pass.threads, pass.row_count(), [&](int64_t row) {
    const Run& run = *std::ranges::upper_bound(runs_, row, {}, &Run::end);
    for (size_t part = 0; part < 3; ++part) {
      const int64_t width = layout.widths()[part];
      float* sums = work.convolved[part] + row * width;
      std::fill_n(sums, width, 0.F);
      for (int64_t back = 0; back < layout.taps; ++back) {
        const float* input = earlier_input(work, run, row - back, part);
        if (input == nullptr) break;
        const float* taps = pass.vector(work.node, delta_net::QTaps + part) + (layout.taps - 1 - back) * width;
        for (int64_t i = 0; i < width; ++i) sums[i] += taps[i] * input[i];
      }
    }
  });
}

void DeltaNets::prepare_heads(Pass& pass, const Work& work) {
  const DeltaLayout& layout = work.layer.layout;
  const auto size = static_cast<float>(layout.key_size);
  const float* scales = pass.vector(work.node, delta_net::ValueScale);
  const float* rates = pass.vector(work.node, delta_net::DecayRate);
  for_each_row(pass.threads, pass.row_count(), [&](int64_t row) {
    for (size_t part = 0; part < 3; ++part) {
      const int64_t width = layout.widths()[part];
      float* values = work.convolved[part] + row * width;
      if (part == 2) {
        pass.kernels.gate(values, scales, width);
        continue;
      }
      activate(Activation::Silu, {values, static_cast<size_t>(width)});
      for (float* head = values; head < values + width; head += layout.key_size)
        pass.kernels.rms_norm(head, nullptr, delta_net::kLengthEpsilon / size, layout.key_size, head);
      for (const float factor = 1 / std::sqrt(size); float& value : std::span(values, width)) value *= factor;
    }
    float* decays = work.decays + row * layout.value_heads;
    for (int64_t head = 0; head < layout.value_heads; ++head)
      decays[head] = std::exp(-rates[head] * softplus(decays[head]));
    pass.kernels.sigmoid(work.betas + row * layout.value_heads, layout.value_heads);
  });
}

void DeltaNets::apply_delta_rule(const Pass& pass, const Work& work, const Run& run, int64_t head,
                                 float* scratch) const {
  const RecurrentLayer& layer = work.layer;
  const DeltaLayout& layout = layer.layout;
  const int64_t key = head / (layout.value_heads / layout.key_heads) * layout.key_size,
                value = head * layout.value_size;
  const int64_t in_checkpoint = layer.in_checkpoint + head * layout.matrix_size();
  DeltaChunk chunk{layout.key_size, layout.value_size,
                   run.lineage.start != nullptr ? &run.lineage.start->checkpoint[in_checkpoint] : nullptr};
  for (const RecurrentState* link : run.lineage.links) {
    const float* record = &link->record[layer.in_record];
    chunk.keys[chunk.end] = record + layer.keys() + key;
    chunk.earlier_updates[chunk.end] = record + layer.updates() + value;
    chunk.decays[chunk.end++] = record[layer.decays() + head];
  }
  chunk.first = chunk.end;
  for (int64_t row = run.first; row < run.end; ++row) {
    chunk.queries[chunk.end] = work.convolved[0] + row * layout.widths()[0] + key;
    chunk.keys[chunk.end] = work.convolved[1] + row * layout.widths()[1] + key;
    chunk.earlier_updates[chunk.end] = chunk.updates[chunk.end] = work.convolved[2] + row * layout.widths()[2] + value;
    chunk.results[chunk.end] = work.results + row * layout.widths()[2] + value;
    chunk.decays[chunk.end] = work.decays[row * layout.value_heads + head];
    chunk.betas[chunk.end++] = work.betas[row * layout.value_heads + head];
    const bool folds = ends_page(pass.rows[row]);
    if (!folds && row + 1 < run.end) continue;
    chunk.new_matrix = !folds ? nullptr : after_[row] ? &after_[row]->checkpoint[in_checkpoint] : scratch;
    pass.kernels.delta_rule(chunk);
    chunk.matrix = chunk.new_matrix;
    chunk.first = chunk.end = 0;
  }
}

// All but the matrices, which are in place by now.
void DeltaNets::keep(const Work& work) const {
  const RecurrentLayer& layer = work.layer;
  const std::array<int64_t, 3> widths = layer.layout.widths();
  for (const Run& run : runs_) {
    const auto copy_inputs = [&](int64_t row, float* out) {
      for (size_t part = 0; part < 3; out += widths[part++]) {
        if (const float* input = earlier_input(work, run, row, part)) std::copy_n(input, widths[part], out);
      }
      return out;
    };
    for (int64_t row = run.first; row < run.end; ++row) {
      if (!after_[row]) continue;
      if (after_[row]->record.empty()) {
        float* out = &after_[row]->checkpoint[layer.in_checkpoint + layer.matrices_size()];
        for (int64_t back = layer.layout.taps - 1; back-- > 0;) out = copy_inputs(row - back, out);
        continue;
      }
      float* out = copy_inputs(row, &after_[row]->record[layer.in_record]);
      for (const size_t part : {1, 2}) out = std::copy_n(work.convolved[part] + row * widths[part], widths[part], out);
      std::copy_n(work.decays + row * layer.layout.value_heads, layer.layout.value_heads, out);
    }
  }
}

void DeltaNets::run(Pass& pass, const Node& node, const float* x, float* y) {
  using namespace delta_net;
  const RecurrentLayer& layer = states_->layers().at(next_layer_++);
  const DeltaLayout& layout = layer.layout;
  const int64_t heads = layout.value_heads;
  const int64_t queries = layout.widths()[0], keys = layout.widths()[1], values = layout.widths()[2];
  float* free = pass.inner.reserve(2 * pass.row_count() * (layout.channels() + values + heads));
  const auto take = [&](int64_t width) { return std::exchange(free, free + pass.row_count() * width); };
  const Work work{node,
                  layer,
                  {take(queries), take(keys), take(values)},
                  {take(queries), take(keys), take(values)},
                  take(values),
                  take(values),
                  take(heads),
                  take(heads)};
  const auto show_parts = [&](const std::array<float*, 3>& parts, std::array<std::string_view, 3> names) {
    for (size_t part = 0; part < 3; ++part) pass.show(node, names[part], parts[part], layout.widths()[part]);
  };

  pass.project(node, x,
               {{Q, work.projected[0]},
                {K, work.projected[1]},
                {V, work.projected[2]},
                {Z, work.gates},
                {Decay, work.decays, DecayBias},
                {Beta, work.betas}});
  show_parts(work.projected, {inner::kQ, inner::kK, inner::kV});
  pass.show(node, inner::kGate, work.gates, values);
  pass.show(node, inner::kDecayInput, work.decays, heads);
  pass.show(node, inner::kBetaInput, work.betas, heads);
  convolve(pass, work);
  show_parts(work.convolved, {inner::kQConvolved, inner::kKConvolved, inner::kVConvolved});
  prepare_heads(pass, work);
  pass.show(node, inner::kVScaled, work.convolved[2], values);

  float* scratch = matrices_.reserve(pass.threads.threads() * layout.matrix_size());
  pass.threads.for_each(std::ssize(runs_) * heads, [&](int64_t task, int worker) {
    apply_delta_rule(pass, work, runs_[task / heads], task % heads, scratch + worker * layout.matrix_size());
  });
  keep(work);
  for_each_row(pass.threads, pass.row_count(), [&](int64_t row) {
    float* result = work.results + row * values;
    std::transform(result, result + values, pass.vector(node, ValueScale), result, std::divides());
  });
  pass.show(node, inner::kContext, work.results, values);
  const auto open_gate = [&, epsilon = result_epsilon(node.attributes)](int64_t row) {
    float* result = work.results + row * values;
    for (int64_t first = 0; first < values; first += layout.value_size)
      pass.kernels.rms_norm(result + first, pass.vector(node, Gain) + first, epsilon, layout.value_size,
                            result + first);
    pass.kernels.gate(work.gates + row * values, result, values);
  };
  pass.project(node, work.gates, {{Out, y}}, std::cref(open_gate));
  pass.show(node, inner::kUp, work.results, values);
  pass.show(node, inner::kProduct, work.gates, values);
}

}  // namespace hexcast::cpu
