#include "backend/htp/run/hybrid_decoder.h"

#include <algorithm>

#include "backend/cpu/decoder/cpu_decoder.h"
#include "backend/htp/lower/decoder/lower.h"

namespace hexcast::htp {
namespace {

class HybridDecoder final : public Decoder {
 public:
  HybridDecoder(const Graph& graph, std::unique_ptr<NpuDecoder> npu, int32_t cells, ThreadPool& threads,
                int32_t decode_from)
      : npu_(std::move(npu)),
        // Activations of 8 bits, on top of the NPU's narrow cache, would be less accurate than the NPU.
        cpu_(cpu::make_decoder(
            graph, threads, {.arithmetic = cpu::Arithmetic::Integer, .cells = cells, .caches = npu_->share_cache()})),
        width_(graph.width(graph.output())),
        decode_from_(decode_from) {}

  void forward(std::span<const Row> rows, const CellPool& pool, std::span<float> outputs) override {
    auto decoded = std::ranges::find_if(rows, [&](const Row& row) { return row.position >= decode_from_; });
    if (decoded != rows.begin()) decoded += decoded[-1].sees_ahead;
    const std::span prompt(rows.begin(), decoded);
    is_last_from_npu_ = std::ssize(prompt) > kShortCall && prompt.size() == rows.size();
    if (std::ssize(prompt) > kShortCall) {
      npu_->forward_some(rows, prompt.size(), pool, outputs);
      outputs = outputs.subspan(std::ranges::count(prompt, true, &Row::wants_output) * width_);
      rows = rows.subspan(prompt.size());
    }
    if (rows.empty()) return;
    npu_->expect_writes(pool);
    cpu_->forward(rows, pool, outputs);
  }

  void write_cell(int32_t cell, std::span<const float> states) override { npu_->write_cell(cell, states); }

  std::optional<cpu::Caches> caches_for(const CellPool& pool) override { return npu_->caches_for(pool); }

  [[nodiscard]] bool is_recurrent() const override { return npu_->is_recurrent(); }
  std::vector<State> take_saved_states() override { return npu_->take_saved_states(); }
  void restore_state(int32_t sequence, const State& state) override { npu_->restore_state(sequence, state); }

  bool rescore(int32_t sequence, int32_t position, std::span<Candidate> candidates) override {
    return is_last_from_npu_ && npu_->rescore(sequence, position, candidates);
  }

 private:
  bool is_last_from_npu_ = false;
  std::unique_ptr<NpuDecoder> npu_;
  std::unique_ptr<Decoder> cpu_;
  int64_t width_;
  int32_t decode_from_;
};

}  // namespace

std::unique_ptr<Decoder> make_hybrid_decoder(const Graph& graph, std::unique_ptr<NpuDecoder> npu, int32_t cells,
                                             ThreadPool& threads, int32_t decode_from) {
  return std::make_unique<HybridDecoder>(graph, std::move(npu), cells, threads, decode_from);
}

}  // namespace hexcast::htp
