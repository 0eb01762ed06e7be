#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backend/htp/run/executor.h"
#include "base/progress.h"
#include "bundle/manifest.h"
#include "runtime/decoder/attention_sink.h"

// Shows where error enters, by comparing the residual stream between layers.
namespace hexcast {

// The stream before the first layer and after each one, for every token of a text but the first.
using Streams = std::vector<std::vector<float>>;

// In float, and then rotated as the stream of a bundle with such weights is.
Streams checkpoint_streams(const Graph& checkpoint, int weight_bits, std::span<const int32_t> text,
                           ThreadPool& threads);
Streams cpu_streams(const Graph& graph, AttentionSinks attention_sinks, std::span<const int32_t> text,
                    ThreadPool& threads);
// Runs the target's prefill variant as one graph per layer, so `executor` must take graphs that the bundle lacks.
Streams npu_streams(const Graph& graph, AttentionSinks attention_sinks, std::span<const int32_t> text,
                    const Target& target, std::unique_ptr<htp::Executor> executor, Reporter& reporter);

std::vector<LayerError> compare_streams(const Streams& expected, const Streams& actual);
// Such as "layers 2, 11 and 29".
std::string name_worst_layers(std::vector<LayerError> errors);

}  // namespace hexcast
