#include "backend/htp/run/row_inputs.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "backend/htp/npu_graph.h"

namespace hexcast::htp {
namespace {

// Fills the rest of a buffer with copies of its first `size` bytes.
void repeat(std::byte* buffer, size_t size, size_t total) {
  for (size_t done = size; done < total; done += size) std::memcpy(buffer + done, buffer, size);
}

bool is_outside(Encoding encoding, std::span<const float> values) {
  const auto [low, high] = std::ranges::minmax(values);
  return low < encoding.range().low || high > encoding.range().high;
}

}  // namespace

RowInputs::RowInputs(const Graph& graph, const Layers& parts) : graph_(graph), parts_(parts), floats_(parts.width) {
  for (const Node& node : graph.nodes()) {
    if (node.op == Op::RotaryAngles) floats_.resize(std::max<size_t>(floats_.size(), graph.width(node.output)));
  }
}

void RowInputs::write_embeddings(const Port& port, std::span<const Row> rows, std::byte* out,
                                 std::vector<bool>& overflows) {
  const Encoding encoding = Encoding::of(port);
  for (size_t r = 0; r < rows.size(); ++r) {
    const float* given = rows[r].embedding;
    if (given == nullptr) graph_.weight(*parts_.embedding, 1)->read_row(rows[r].token, floats_.data());
    const std::span<const float> values(given != nullptr ? given : floats_.data(), parts_.width);
    if (given != nullptr && is_outside(encoding, values)) overflows[r] = true;
    encoding.encode(values, out + r * parts_.width * encoding.bytes());
  }
}

void RowInputs::write_additions(const Port& port, std::span<const Row> rows, std::byte* out,
                                std::vector<bool>& overflows) {
  const Encoding encoding = Encoding::of(port);
  std::ranges::fill(floats_, 0);
  encoding.encode(std::span(floats_).first(parts_.width), out);
  repeat(out, parts_.width * encoding.bytes(), bytes_of(port));
  for (size_t r = 0; r < rows.size(); ++r) {
    if (rows[r].additions == nullptr) continue;
    const std::span<const float> values(rows[r].additions + port.layer * parts_.width, parts_.width);
    if (is_outside(encoding, values)) overflows[r] = true;
    encoding.encode(values, out + r * parts_.width * encoding.bytes());
  }
}

void RowInputs::write_layer_rows(const Port& port, std::span<const Row> rows, std::byte* out) {
  const NodeSpan layer = parts_.layers.at(port.layer);
  const Node& reader = *std::ranges::find(std::span(graph_.nodes()).subspan(layer.first), Op::PerLayerInput, &Node::op);
  const Node& lookup = graph_.producer(reader.inputs[per_layer::Rows]);
  const Weight& table = *graph_.weight(lookup, 1);
  const int64_t stride = table.values.columns(), width = port.shape.back(), first = reader.integer("first");
  if (layer_rows_.empty()) {
    layer_rows_.resize(rows.size() * stride);
    for (size_t r = 0; r < rows.size(); ++r)
      table.read_row(rows[r].embedding != nullptr ? lookup.integer("picture_token") : rows[r].token,
                     &layer_rows_[r * stride]);
    table.values.release_pages();
  }
  const Encoding encoding = Encoding::of(port);
  for (size_t r = 0; r < rows.size(); ++r)
    encoding.encode(std::span(layer_rows_).subspan(r * stride + first, width), out + r * width * encoding.bytes());
}

void RowInputs::write_real_rows(const Port& port, size_t count, std::byte* out) {
  std::vector<float> flags(count, 1);
  flags.resize(element_count(port.shape));
  Encoding::of(port).encode(flags, out);
}

std::vector<uint16_t> RowInputs::angles_of(const Port& port, const Row& row) {
  const Node& table = port.layer < 0 ? *parts_.angles : graph_.producer(attention_of(port).inputs[attention::Angles]);
  const std::vector<float> frequencies = graph_.weight(table, 1)->to_floats();
  const std::vector<uint8_t> axes = rope_axes(table.attributes, std::ssize(frequencies));
  const size_t half = frequencies.size();
  const bool sines = port.role == role::kSines;
  for (size_t i = 0; i < half; ++i) {
    const float angle = static_cast<float>(row.position + row.rope_shift[axes[i]]) * frequencies[i];
    floats_[half + i] = sines ? std::sin(angle) : std::cos(angle);
    floats_[i] = sines ? -floats_[half + i] : floats_[half + i];
  }
  std::vector<uint16_t> head(2 * half);
  Encoding::of(port).encode(std::span(floats_).first(2 * half), reinterpret_cast<std::byte*>(head.data()));
  return head;
}

void RowInputs::write_angles(const Port& port, std::span<const Row> rows, std::byte* out) {
  const size_t row_bytes = port.shape.back() * sizeof(uint16_t);
  std::vector<std::vector<uint16_t>>& known = angles_[port.name];
  for (const Row& row : rows) {
    const auto [time, down, across] = row.rope_shift;
    known.resize(std::max<size_t>(known.size(), row.position + time + 1));
    std::vector<uint16_t> own;
    std::vector<uint16_t>& head = down == time && across == time ? known[row.position + time] : own;
    if (head.empty()) head = angles_of(port, row);
    std::memcpy(out, head.data(), head.size() * sizeof(uint16_t));
    repeat(out, head.size() * sizeof(uint16_t), row_bytes);
    out += row_bytes;
  }
}

// The stored 0 is the most negative value, and hides a cell. A padding row sees only itself. Where the queries come in
// blocks, a port serves the block that ends where its width does.
void RowInputs::write_mask(const Port& port, const Chain& chain, std::span<const Row> rows, const Past& past,
                           std::byte* out) const {
  const auto open = static_cast<uint16_t>(-port.offset);
  const int32_t window = port.layer < 0 ? kNoWindow : window_of(attention_of(port).attributes);
  const size_t width = port.shape.back(), end = width - chain.past, first = end - chain.tokens / chain.blocks;
  const std::span mask(reinterpret_cast<uint16_t*>(out), (end - first) * width);
  std::ranges::fill(mask, 0);
  for (size_t r = first; r < end; ++r) {
    uint16_t* line = &mask[(r - first) * width];
    if (r < rows.size()) {
      // Without a window, a row sees the past that the row above sees, and after a settled token all of its cells too.
      const bool follows =
          r > first && window == kNoWindow && rows[r - 1].sequence == rows[r].sequence && !rows.front().is_draft();
      const size_t copied = !follows ? 0 : rows[r - 1].is_draft() ? chain.past : chain.past + r;
      if (follows) std::copy_n(line - width, copied, line);
      for (int32_t cell = 0; !follows && cell < past.filled; ++cell) {
        if (!past.pending[cell] && past.pool.visible(rows[r], cell, window)) line[cell] = open;
      }
      for (size_t other = follows ? copied - chain.past : 0; other < r + 1 + rows[r].sees_ahead; ++other) {
        if (past.pool.visible(rows[r], rows[other].cell, window)) line[chain.past + other] = open;
      }
    }
    line[chain.past + r] = open;
  }
  repeat(out, mask.size_bytes(), bytes_of(port));
}

}  // namespace hexcast::htp
