#pragma once

#include <string>
#include <vector>

#include "bundle/bundle_writer.h"
#include "bundle/graph_file.h"

namespace hexcast::sample {

inline constexpr const char* kBinary = "htp/SM8650/0.bin";

// With 8-bit, 4-bit and float constants, an unused one, an absent input, an attribute and a range.
inline Graph graph() {
  const auto floats = [](std::vector<float> values) {
    Shape shape{std::ssize(values)};
    return Tensor(DType::F32, std::move(shape), std::move(values));
  };
  Graph graph;
  const ValueId tokens = graph.add_input("tokens", {kTokens});
  graph.add_input("positions", {kTokens});
  graph.add_constant("unused", {floats({1})});
  const ValueId table = graph.add_constant(
      "table", {Tensor(DType::I8, {3, 2}, std::vector<int8_t>{1, -2, 3, 4, -127, 6}), floats({0.5F, 0.25F, 0.1F})});
  ValueId x = graph.add_node(Op::Embedding, "embed", {tokens, table});
  x = graph.add_node(Op::RmsNorm, "norm", {x, graph.add_constant("gain", {floats({2, 3})})}, {{"epsilon", 1e-5}});
  const ValueId head =
      graph.add_constant("head", {Tensor(DType::I4, {2, 2}, std::vector<uint8_t>{0x7F, 0x28}), floats({1, 2})});
  graph.add_node(Op::Linear, "head", {x, head});
  graph.set_range(1, inner::kOutput, Tensor(DType::F32, {2, 2}, std::vector<float>{-1, -2, 3, 4}));
  return graph;
}

inline Manifest manifest(const std::string& name = "model") {
  const Port input{
      .name = "k", .role = "key", .layer = 3, .dtype = "u8", .shape = {63, 2}, .scale = 0.1F, .offset = -9};
  const Port output{.name = "y", .role = "logits", .dtype = "u16", .shape = {1, 2}, .scale = 1e-9F, .offset = -32768};
  const CompiledGraph compiled{.name = "ar1_cl64_1_of_1",
                               .tokens = 1,
                               .context = 64,
                               .variant = {{"split", 2}},
                               .inputs = {input},
                               .outputs = {output},
                               .cycles = 5'000'000'000};
  return {
      .name = name,
      .hub_id = "someone/model",
      .family = "llama",
      .parameters = 8'000'000'000,
      .components = {{.name = "decoder",
                      .recipe = k16a4w,
                      .kept_at_8_bits = {"table"},
                      .cpu = {{0.01, 0.9, 256}},
                      .targets = {{"SM8650", 75, "v2.51", true, "SA8255", {{0.02, 0.8, 128}}, {kBinary}, {compiled}}},
                      .context = 64,
                      .prefill = 16}}};
}

inline TextAssets text() { return {"{\"model\": {}}", "{{ messages }}", {{"bos_token", "<s>"}}, {2, 0}}; }

// Writes all that a compile does before it commits.
inline void stage(const BundleWriter& writer) {
  write_graph(graph(), writer.folder());
  write_weights(graph(), writer.folder() / "weights.safetensors");
  fs::create_directories((writer.folder() / kBinary).parent_path());
  write_file(writer.folder() / kBinary, "binary");
  write_file(writer.scratch() / "temporary", "x");
}

inline void write(const fs::path& destination, const std::string& name = "model") {
  BundleWriter writer(destination);
  stage(writer);
  writer.commit(manifest(name), text());
}

}  // namespace hexcast::sample
