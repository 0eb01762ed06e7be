#include "compile/accuracy/node_probes.h"

#include <fmt/format.h>

#include <algorithm>

#include "backend/htp/lower/tensor/lower.h"
#include "backend/htp/qnn/qnn_executor.h"
#include "base/crash_note.h"
#include "base/process.h"
#include "bundle/graph_file.h"
#include "graph/builder.h"
#include "graph/flow.h"
#include "graph/indexing.h"
#include "runtime/qnn_helper.h"
#include "runtime/tensor/plan.h"

namespace hexcast {
namespace {

// The first `count` along each of the leading `axes`.
Tensor leading_part(const Tensor& tensor, int64_t axes, int64_t count) {
  Shape shape = tensor.shape();
  for (int64_t axis = 0; axis < axes; ++axis) shape[axis] = std::min(shape[axis], count);
  return strided_copy(tensor, shape, strides_of(tensor.shape()));
}

// Saves the graphs that QNN takes in one binary, and takes the others out.
void compile_all(QnnJob& job, std::vector<Probe>& probes, Reporter& reporter) {
  while (!job.graphs.empty()) {
    size_t done = 0;
    try {
      compile_with_qnn(job, reporter, [&](const CompiledGraph& /*graph*/) { ++done; });
      return;
    } catch (const Error& error) {
      if (done == job.graphs.size() || error.cause().find(job.graphs[done].name) == std::string::npos) throw;
      probes[job.graphs[done].size].refusal = error.cause();
      job.graphs.erase(job.graphs.begin() + static_cast<int64_t>(done));
    }
  }
}

}  // namespace

void run_probes(std::vector<Probe>& probes, const Soc& soc, const htp::Qnn& qnn, ThreadPool& threads,
                Reporter& reporter) {
  // A refusal costs its batch a new start.
  constexpr size_t kBatch = 64;
  if (probes.empty()) return;
  const TemporaryFolder folder;
  std::vector<Graph> graphs(probes.size());
  std::ranges::transform(probes, graphs.begin(), &Probe::graph);
  write_sizes(graphs, folder.path());
  Progress progress(reporter, fmt::format("Trying single nodes on the {}", soc.name),
                    static_cast<double>(probes.size()));
  for (size_t first = 0; first < probes.size(); first += kBatch) {
    QnnJob job{folder.path(), qnn.folder(), &soc, false, {}, folder.path() / fmt::format("{}.bin", first)};
    for (size_t i = first; i < std::min(first + kBatch, probes.size()); ++i) {
      const CompiledGraph wanted{
          .name = fmt::format("node{}", i), .variant = probes[i].variant, .size = static_cast<int32_t>(i)};
      Graph& graph = graphs[i] = subgraph(graphs[i], graphs[i].inputs(), output_ids(graphs[i]));
      job.graphs.push_back(htp::tensor::lower(graph, soc, wanted).description);
    }
    compile_all(job, probes, reporter);
    if (job.graphs.empty()) continue;
    const auto binary = std::make_shared<MappedFile>(job.binary);
    const std::unique_ptr<htp::Executor> executor = htp::make_qnn_executor(
        qnn, soc, [&](const CompiledGraph& /*graph*/) { return htp::ContextBinary{"the nodes", binary}; });
    for (const CompiledGraph& compiled : job.graphs) {
      const Graph& graph = graphs[compiled.size];
      const CrashNote note({fmt::format("QNN crashed while running {}", graph.nodes().back().name),
                            "try another --quant, or another --qnn"});
      const NpuCall call{compiled, htp::tensor::values_at(graph, compiled.inputs),
                         htp::tensor::values_at(graph, compiled.outputs)};
      PlanRunner runner({graph, {call}}, executor.get(), threads);
      Probe& probe = probes[compiled.size];
      for (const std::vector<Tensor>& inputs : probe.inputs) probe.results.push_back(runner.run(inputs));
      progress.advance();
    }
  }
}

std::string kind_of(const Graph& graph, const Node& node, const htp::tensor::TensorVariant& variant) {
  std::string kind = fmt::format("{} {} {}", info_of(node.op).name, to_string(node.attributes),
                                 fmt::underlying(variant.precision_of(node.name)));
  for (const ValueId id : node.inputs) {
    if (id == kAbsent) continue;
    const Value& input = graph.value(id);
    kind += fmt::format(" {}{}{}{}", name_of(input.dtype), to_string(input.shape), input.is_constant(),
                        input.range.has_value());
  }
  return kind;
}

void shorten(Probe& probe) {
  constexpr int64_t kLongWork = 50'000'000, kChannels = 32;
  const Graph whole = probe.graph;
  const Node& node = whole.nodes().front();
  const bool has_batches = node.op == Op::MatMul || node.op == Op::Attention;
  if (multiply_adds(whole, node) < kLongWork) return;
  if (!has_batches && (attribute_or(node.attributes, "groups", 1) != 1 || whole.inputs().size() != 1)) return;

  const auto cut = [&](const Tensor& tensor, bool is_weight) {
    if (has_batches) return leading_part(tensor, std::max<int64_t>(rank_of(tensor.shape()) - 2, 0), 1);
    return is_weight && tensor.present() ? leading_part(tensor, 1, kChannels) : tensor;
  };
  for (std::vector<Tensor>& inputs : probe.inputs) {
    for (Tensor& input : inputs) input = cut(input, false);
  }
  Graph& graph = probe.graph = {};
  std::map<ValueId, ValueId> copies{{kAbsent, kAbsent}};
  for (const ValueId id : whole.inputs())
    copies[id] =
        graph.add_input(whole.value(id).name, probe.inputs.at(0)[graph.inputs().size()].shape(), whole.value(id).dtype);
  std::vector<ValueId> inputs;
  for (const ValueId id : node.inputs) {
    if (!copies.contains(id)) {
      const Weight& weight = whole.value(id).constant;
      copies[id] = graph.add_constant(
          whole.value(id).name, {cut(weight.values, true), has_batches ? weight.scales : cut(weight.scales, true)});
    }
    inputs.push_back(copies[id]);
  }
  graph.add_output(node.name, copies[node.output] = graph.add_node(node.op, node.name, inputs, node.attributes));
  for (const auto& [name, range] : node.ranges) graph.set_range(0, name, range);
  for (const auto& [id, copy] : copies) {
    if (id != kAbsent) graph.set_range(copy, whole.value(id).range);
  }
}

}  // namespace hexcast
