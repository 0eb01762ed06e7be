#include "backend/htp/run/npu_recurrence.h"

#include <algorithm>
#include <cmath>

#include "backend/htp/npu_graph.h"
#include "backend/htp/run/npu_histories.h"

namespace hexcast::htp {

NpuRecurrence::NpuRecurrence(const Graph& graph, const Layers& parts)
    : states_(std::make_shared<RecurrentStates>(graph)) {
  for (int layer = 0; layer < parts.count(); ++layer) {
    if (parts.mixers[layer].state.kind == BlockState::Recurrent) places_.emplace(layer, places_.size());
  }
}

bool NpuRecurrence::carries_state(const Port& port) {
  return port.role == role::kMatrices || std::ranges::count(role::kRecent, port.role) != 0;
}

int64_t NpuRecurrence::place_of(const Port& port) const {
  const RecurrentLayer& layer = layer_of(port);
  if (port.role == role::kMatrices) return layer.in_checkpoint;
  const int64_t part = std::ranges::find(role::kRecent, port.role) - role::kRecent.begin();
  return layer.in_checkpoint + layer.matrices_size() + part * layer.layout.widths()[0];
}

void NpuRecurrence::begin(std::span<const Row> rows, bool leaves_checkpoint) {
  if (states_->empty()) return;
  rows_ = rows;
  if (const Decoder::State start = states_->before(rows.front()); start != start_ || before_.empty()) {
    start_ = start;
    written_.clear();
    const bool is_checkpoint = start && !start->checkpoint.empty();
    folded_ = is_checkpoint ? std::vector<float>() : states_->folded(start);
    before_ = is_checkpoint ? start->checkpoint : folded_;
  }
  after_.resize(leaves_checkpoint ? states_->checkpoint_size() : 0);
}

void NpuRecurrence::write(const Port& port, std::byte* out, std::vector<bool>& overflows) {
  const auto [fits, is_new] = written_.try_emplace(port.name, true);
  const Encoding encoding = Encoding::of(port);
  const int64_t count = port.role == role::kMatrices ? 1 : port.shape[2], size = element_count(port.shape) / count;
  for (int64_t i = 0; is_new && i < count; ++i) {
    const std::span values = before_.subspan(place_of(port) + i * layer_of(port).layout.channels(), size);
    const auto is_outside = [most = encoding.range().high](float value) { return std::abs(value) > most; };
    fits->second &= std::ranges::count_if(values, is_outside) == 0;
    encoding.encode(values, out + i * size * encoding.bytes());
  }
  if (!fits->second) overflows.front() = true;
}

void NpuRecurrence::check(const Port& port, const std::byte* output, std::vector<bool>& overflows) {
  const bool has_matrices = port.role == role::kMatrices;
  if (!has_matrices) NpuHistories::flag_clipped(port, output, overflows);
  if (after_.empty()) return;
  const Encoding encoding = Encoding::of(port);
  const std::span out = std::span(after_).subspan(place_of(port));
  if (has_matrices) {
    const std::span stored(reinterpret_cast<const uint16_t*>(output), static_cast<size_t>(element_count(port.shape)));
    if (std::ranges::count_if(stored, [](uint16_t value) { return value == 0 || value == UINT16_MAX; }) != 0)
      overflows.front() = true;
    return encoding.decode(output, out.first(stored.size()));
  }
  const int64_t width = port.shape.back(), stride = layer_of(port).layout.channels(),
                depth = layer_of(port).layout.taps - 1;
  for (int64_t i = 0; i < depth; ++i) {
    if (const int64_t row = std::ssize(rows_) - depth + i; row >= 0) {
      encoding.decode(output + row * width * encoding.bytes(), out.subspan(i * stride, width));
    } else {
      std::copy_n(&before_[place_of(port) + (depth + row) * stride], width, &out[i * stride]);
    }
  }
}

void NpuRecurrence::end(size_t sound) {
  for (size_t r = 0; r < sound && !states_->empty(); ++r) {
    const bool is_checkpoint = r + 1 == rows_.size() && !after_.empty();
    states_->advance(is_checkpoint ? RecurrentState{.row = rows_[r], .checkpoint = std::exchange(after_, {})}
                                   : RecurrentState{states_->before(rows_[r]), rows_[r]});
  }
}

}  // namespace hexcast::htp
