#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "backend/cpu/decoder/kv_cache.h"
#include "backend/decoder.h"
#include "backend/htp/encoding.h"
#include "backend/htp/run/executor.h"
#include "graph/layers.h"

namespace hexcast::htp {

// The KV cache in the very buffers that graphs read, so that a call copies nothing but its new cells.
// QNN's tensors have no strides: when a graph with another past length is next, the filled cells move in place.
class NpuCache {
 public:
  NpuCache(const Layers& parts, int32_t capacity, Executor& executor);

  // Takes the encoding of a keys or values port.
  void adopt(const Port& port);
  [[nodiscard]] std::byte* buffer(const Port& port) { return side(port).bytes.get(); }

  [[nodiscard]] int32_t length() const { return length_; }
  // Keeps the cells below `filled`.
  void set_length(int32_t length, int32_t filled);

  // Copies the first tokens of a graph's output into these rows' cells, which lie below length(), unless they are
  // replayed.
  void store(const Port& port, const std::byte* output, std::span<const Row> rows);
  void store(int layer, std::span<const float> keys_and_values, int32_t cell);

  void move_cells(std::span<const CellMove> moves);

  // Each layer that has one, as the CPU uses it, for cells below length(). They must not outlive this.
  std::vector<std::shared_ptr<cpu::KvCache>> layers();
  // The same, for the CPU to attend to. An Error if their encoding does not allow that.
  std::vector<std::shared_ptr<cpu::KvCache>> share();

 private:
  class Layer;
  // One layer's keys, [heads * size][length], or its values, [heads][length][size].
  struct Side {
    bool keys = false;
    HeadLayout layout;
    Encoding encoding;
    Buffer bytes;

    [[nodiscard]] int64_t lines() const { return layout.kv_heads * (keys ? layout.head_size : 1); }
    [[nodiscard]] int64_t cell_bytes() const { return keys ? 1 : layout.head_size; }
  };

  Side& side(const Port& port);

  int32_t length_;
  std::vector<Side> sides_;
  std::map<int, size_t> places_;  // by layer: how many before it have a cache
};

}  // namespace hexcast::htp
