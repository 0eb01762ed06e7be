#include "backend/htp/run/npu_cache.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "backend/htp/npu_graph.h"
#include "base/error.h"

namespace hexcast::htp {

constexpr int kZero = 128;

NpuCache::NpuCache(const Layers& parts, int32_t capacity, Executor& executor) : length_(capacity) {
  for (int layer = 0; layer < parts.count(); ++layer) {
    if (!parts.mixers[layer].has_cache()) continue;
    places_.emplace(layer, places_.size());
    const HeadLayout layout(parts.mixers[layer].node->attributes);
    // The CPU reads whole pages and blocks.
    const int64_t slack = cpu::kPageCells * layout.head_size + cpu::kColumnBlock;
    const int64_t bytes = layout.kv_heads * layout.head_size * capacity + slack;
    for (const bool keys : {true, false}) {
      sides_.push_back({keys, layout, {}, executor.allocate(bytes)});
      std::fill_n(sides_.back().bytes.get(), bytes, std::byte{kZero});
    }
  }
}

NpuCache::Side& NpuCache::side(const Port& port) {
  return sides_.at(2 * places_.at(port.layer) + (port.role == role::kKeys ? 0 : 1));
}

void NpuCache::adopt(const Port& port) { side(port).encoding = Encoding::of(port); }

void NpuCache::set_length(int32_t length, int32_t filled) {
  if (length == length_) return;
  for (Side& side : sides_) {
    const int64_t unit = side.cell_bytes();
    for (int64_t step = 1; step < side.lines(); ++step) {
      // Growing starts from the last line and shrinking from the first, so no line is overwritten before it moves.
      const int64_t line = length > length_ ? side.lines() - step : step;
      std::memmove(&side.bytes[line * length * unit], &side.bytes[line * length_ * unit], filled * unit);
    }
  }
  length_ = length;
}

// Rows in neighbouring cells go together, since a key is spread over a line for each channel.
void NpuCache::store(const Port& port, const std::byte* output, std::span<const Row> rows) {
  Side& to = side(port);
  const int64_t unit = to.cell_bytes(), tokens = port.shape[to.keys ? 3 : 2], count = to.lines(),
                stride = length_ * unit;
  const int64_t replayed = std::ranges::count(rows, true, &Row::is_replayed);
  for (int64_t first = replayed, end = first + 1; first < std::ssize(rows); first = end++) {
    while (end < std::ssize(rows) && rows[end].cell == rows[end - 1].cell + 1) ++end;
    const std::byte* from = output + first * unit;
    std::byte* into = &to.bytes[rows[first].cell * unit];
    if (const int64_t bytes = (end - first) * unit; bytes == 1) {
      for (int64_t line = 0; line < count; ++line) into[line * stride] = from[line * tokens];
    } else {
      for (int64_t line = 0; line < count; ++line)
        std::memcpy(into + line * stride, from + line * tokens * unit, bytes);
    }
  }
}

void NpuCache::move_cells(std::span<const CellMove> moves) {
  for (Side& side : sides_) {
    const int64_t unit = side.cell_bytes();
    for (int64_t line = 0; line < side.lines(); ++line) {
      std::byte* cells = &side.bytes[line * length_ * unit];
      for (const auto [from, to] : moves) {
        if (side.keys) {
          cells[to] = cells[from];
        } else {
          std::memcpy(cells + to * unit, cells + from * unit, unit);
        }
      }
    }
  }
}

class NpuCache::Layer final : public cpu::KvCache {
 public:
  Layer(NpuCache& cache, size_t index)
      : KvCache(cache.sides_[2 * index].layout),
        cache_(cache),
        keys_(cache.sides_[2 * index]),
        values_(cache.sides_[2 * index + 1]) {}

  void write(int32_t cell, const float* keys, const float* values) override {
    std::array<std::byte, 64> encoded{};
    for (int64_t first = 0; first < width(); first += std::ssize(encoded)) {
      const int64_t count = std::min<int64_t>(std::ssize(encoded), width() - first);
      keys_.encoding.encode(std::span(keys + first, count), encoded.data());
      for (int64_t i = 0; i < count; ++i) *key(first + i, cell) = encoded[i];
    }
    for (int64_t index = 0; index < layout().kv_heads; ++index) {
      values_.encoding.encode(std::span(values + index * layout().head_size, layout().head_size), value(index, cell));
    }
  }

  void read(int32_t cell, float* keys, float* values) const override {
    for (int64_t line = 0; line < width(); ++line) keys_.encoding.decode(key(line, cell), {keys + line, 1});
    for (int64_t index = 0; index < layout().kv_heads; ++index) {
      values_.encoding.decode(value(index, cell), std::span(values + index * layout().head_size, layout().head_size));
    }
  }

  [[nodiscard]] size_t cell_bytes() const override { return 2 * width(); }

  void save(int32_t cell, std::byte* bytes) const override {
    for (int64_t line = 0; line < width(); ++line) *bytes++ = *key(line, cell);
    for (int64_t index = 0; index < layout().kv_heads; ++index)
      bytes = std::copy_n(value(index, cell), layout().head_size, bytes);
  }

  void load(int32_t cell, const std::byte* bytes) override {
    for (int64_t line = 0; line < width(); ++line) *key(line, cell) = *bytes++;
    for (int64_t index = 0; index < layout().kv_heads; ++index)
      std::copy_n(bytes + index * layout().head_size, layout().head_size, value(index, cell));
  }

  [[nodiscard]] cpu::CachedHead head(int64_t index) const override {
    return {DType::U8,
            key(index * layout().head_size, 0),
            value(index, 0),
            cache_.length_,
            keys_.encoding.scale,
            values_.encoding.scale};
  }

 private:
  [[nodiscard]] std::byte* key(int64_t line, int32_t cell) const { return &keys_.bytes[line * cache_.length_ + cell]; }
  [[nodiscard]] std::byte* value(int64_t index, int32_t cell) const {
    return &values_.bytes[(index * cache_.length_ + cell) * layout().head_size];
  }

  const NpuCache& cache_;
  Side& keys_;
  Side& values_;
};

void NpuCache::store(int layer, std::span<const float> keys_and_values, int32_t cell) {
  Layer(*this, places_.at(layer)).write(cell, keys_and_values.data(), &keys_and_values[keys_and_values.size() / 2]);
}

std::vector<std::shared_ptr<cpu::KvCache>> NpuCache::share() {
  for (const Side& side : sides_) {
    if (side.encoding.bits == 8 && side.encoding.offset == -kZero) continue;
    throw Error("the CPU cannot read this bundle's NPU cache", "use --device htp, or compile the model again");
  }
  return layers();
}

std::vector<std::shared_ptr<cpu::KvCache>> NpuCache::layers() {
  std::vector<std::shared_ptr<cpu::KvCache>> all;
  while (all.size() < sides_.size() / 2) all.push_back(std::make_shared<Layer>(*this, all.size()));
  return all;
}

}  // namespace hexcast::htp
