#pragma once

#include <map>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "backend/cpu/decoder/cpu_decoder.h"
#include "graph/layers.h"
#include "quantize/matrix.h"

// Runs a part of a model on given hidden states. States have a row per token, passage after passage, and none for
// position 0.
namespace hexcast {

struct Passage {
  int32_t sink_token;
  std::vector<float> sink_cell;  // as Decoder::write_cell takes it
  std::vector<int32_t> rest;
  bool has_sink = true;  // without one, the rest begins at position 0
  // By layer, where later ones borrow its cache: what its attention reads for the rest. See keep_shared_inputs.
  std::map<int, std::shared_ptr<const Matrix>> shared_inputs;
};

// `texts` must not be empty ones. Their sink tokens are left for `open_passages`.
std::vector<Passage> to_passages(std::span<const std::vector<int32_t>> texts);
// `count` pieces of up to `length` tokens, from evenly spaced places.
std::vector<Passage> pieces_of(std::span<const Passage> passages, size_t count, size_t length);
// Each passage's sink token by itself, so that it is among the states.
std::vector<Passage> sinks_alone(std::span<const Passage> passages);
// Computes the sink tokens' cells with `graph`, and returns what its head reads for each.
Matrix open_passages(std::span<Passage> passages, const Graph& graph, ThreadPool& threads);

// Lets an excerpt borrow the cache of a layer before it, as `graph` fills that. The passages must be open.
void keep_shared_inputs(std::span<Passage> passages, const Graph& graph, ThreadPool& threads);

Matrix embed(const Graph& graph, std::span<const Passage> passages);

// A value to keep from a run: a node of the graph, and one of the names in `inner`.
using Tap = std::pair<size_t, std::string_view>;

struct ExcerptRun {
  NodeSpan nodes;
  cpu::Arithmetic arithmetic = cpu::Arithmetic::Float;
  std::map<Tap, Matrix>* taps = nullptr;  // each gets its rows appended
};

// The last node's result. `states` may hold several versions of the passages, one after another.
Matrix run_excerpt(const Graph& graph, const ExcerptRun& run, const Matrix& states, std::span<const Passage> passages,
                   ThreadPool& threads);

// From a layer up to what the head reads.
NodeSpan nodes_before_head(const Layers& parts, int first_layer);

// For each row of the residual stream, 1 / sqrt(its mean square + epsilon): what a norm multiplies it by.
std::vector<float> norm_factors(const Matrix& states, const Node& norm);
// How much an error in each row of a branch's `output` counts: as the next norm will scale it. `states` is the stream
// after the branch.
std::vector<float> error_weights(const Graph& graph, Branch branch, const Matrix& output, const Matrix& states);

}  // namespace hexcast
