#pragma once

#include <map>
#include <span>
#include <vector>

#include "backend/cell_pool.h"
#include "backend/htp/run/call_plan.h"
#include "graph/layers.h"

namespace hexcast::htp {

// Fills the inputs that follow from a call's rows: their embeddings, RoPE's factors and the attention masks.
class RowInputs {
 public:
  // Both must outlive it.
  RowInputs(const Graph& graph, const Layers& parts);

  // Flags each row whose own embedding does not fit the port.
  void write_embeddings(const Port& port, std::span<const Row> rows, std::byte* out, std::vector<bool>& overflows);
  void write_additions(const Port& port, std::span<const Row> rows, std::byte* out, std::vector<bool>& overflows);
  // The rows must stay the same from one `begin_call` to the next.
  void begin_call() { layer_rows_.clear(); }
  void write_layer_rows(const Port& port, std::span<const Row> rows, std::byte* out);
  static void write_real_rows(const Port& port, size_t count, std::byte* out);
  void write_angles(const Port& port, std::span<const Row> rows, std::byte* out);

  // Which cells of the past hold anything: those below `filled` that are not `pending`.
  struct Past {
    const CellPool& pool;
    int32_t filled;
    const std::vector<bool>& pending;
  };
  void write_mask(const Port& port, const Chain& chain, std::span<const Row> rows, const Past& past,
                  std::byte* out) const;

 private:
  std::vector<uint16_t> angles_of(const Port& port, const Row& row);
  [[nodiscard]] const Node& attention_of(const Port& port) const { return *parts_.mixers.at(port.layer).node; }

  const Graph& graph_;
  const Layers& parts_;
  std::vector<float> floats_;
  std::vector<float> layer_rows_;  // per_layer::Rows
  std::map<std::string, std::vector<std::vector<uint16_t>>>
      angles_;  // by port and position: one head's, once it was needed
};

}  // namespace hexcast::htp
