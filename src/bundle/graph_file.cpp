// graph.json numbers its values as it lists them: the inputs, the constants, then each node's result.
#include "bundle/graph_file.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>
#include <cfloat>
#include <set>

#include "base/json.h"
#include "bundle/field.h"
#include "bundle/layout.h"
#include "formats/safetensors.h"
#include "graph/adapters.h"
#include "graph/blocks.h"
#include "graph/coarse_head.h"
#include "graph/shapes/shape_rules.h"
#include "graph/tied_embedding.h"

namespace hexcast {
namespace {

std::string scales_name(const std::string& constant) { return constant + ".scales"; }
std::string range_name(size_t node, std::string_view inner_name) { return fmt::format("{}.{}", node, inner_name); }

// The embedding table, if it is worked out from the head; otherwise kAbsent.
ValueId tied_table(const Graph& graph) {
  const bool is_tied = std::ranges::count(graph.values(), kTiedGains, &Value::name) != 0;
  const auto lookup = std::ranges::find(graph.nodes(), Op::Embedding, &Node::op);
  return is_tied && lookup != graph.nodes().end() ? lookup->inputs[1] : kAbsent;
}

std::set<ValueId> used_constants(const Graph& graph) {
  std::set<ValueId> used;
  for (const Node& node : graph.nodes()) {
    for (const ValueId id : node.inputs) {
      if (id != kAbsent && graph.value(id).is_constant()) used.insert(id);
    }
  }
  for (const Output& output : graph.outputs()) {
    if (graph.value(output.value).is_constant()) used.insert(output.value);
  }
  for (ValueId id = 0; id < std::ssize(graph.values()) && graph.outputs().empty(); ++id) {
    if (graph.value(id).is_constant() && graph.value(id).name.starts_with("aux.")) used.insert(id);
  }
  return used;
}

Weight stored_weight(const TensorMap& tensors, const std::string& name, const Shape& shape, const fs::path& file) {
  const auto values = tensors.find(name);
  if (values == tensors.end()) throw damaged(file, "it lacks the tensor " + name);
  Weight weight{.values = values->second};
  if (weight.values.shape() != shape) {
    throw damaged(file, fmt::format("{} is {}, not {}", name, to_string(weight.values.shape()), to_string(shape)));
  }
  if (weight.values.dtype() != DType::I8 && weight.values.dtype() != DType::I4) return weight;

  const auto scales = tensors.find(scales_name(name));
  if (scales == tensors.end() || scales->second.dtype() != DType::F32 ||
      scales->second.shape() != Shape{weight.values.rows()}) {
    throw damaged(file, fmt::format("it lacks {}, with an F32 for each row", scales_name(name)));
  }
  weight.scales = scales->second;
  return weight;
}

Tensor stored_range(const TensorMap& ranges, const std::string& name, const fs::path& file) {
  const auto found = ranges.find(name);
  if (found == ranges.end() || found->second.dtype() != DType::F32 || found->second.shape().size() != 2 ||
      found->second.rows() != 2) {
    throw damaged(file, fmt::format("it lacks the range {}, as F32 [2, columns]", name));
  }
  return found->second;
}

OrderedJson attributes_json(const Attributes& attributes) {
  OrderedJson json = OrderedJson::object();
  for (const auto& [key, each] : attributes) {
    json[key] = std::visit([](const auto& value) { return OrderedJson(value); }, each.value);
  }
  return json;
}

Attribute read_attribute(const BundleField& field) {
  if (field.is_text()) return field.text();
  if (!field.is_list()) return field.number();
  Shape list;
  for (const BundleField& item : field.items()) list.push_back(item.integer(INT64_MIN));
  return list;
}

void read_node(const BundleField& field, Graph& graph) {
  const auto last_value = static_cast<ValueId>(graph.values().size()) - 1;
  std::vector<ValueId> inputs;
  for (const BundleField& input : field["inputs"].items()) {
    inputs.push_back(!input ? kAbsent : input.int32(0, last_value));
  }
  Attributes attributes;
  for (const auto& [key, value] : field["attributes"].members()) attributes[key] = read_attribute(value);
  const std::string op = field["op"].text();
  std::string name = field["name"].text();
  try {
    graph.add_node(find_op(op).op, std::move(name), std::move(inputs), std::move(attributes));
  } catch (const Error& error) {
    throw field.refuse("is not a valid node: " + error.cause());
  }
}

Weight left_out(const std::string& name, const Shape& shape) {
  const auto refuse = [name](const Tensor& /*source*/, int64_t /*row*/, float* /*out*/) {
    throw Error(fmt::format("the weight {} was left out by deploy --npu-only", name), "use the whole bundle");
  };
  return {.values = Tensor::derived(shape, {}, refuse)};
}

// All that read_graph and read_sizes read.
struct GraphFiles {
  GraphFiles(const fs::path& folder, Weights which)
      : held(which),
        graph_path(folder / bundle_file::kGraph),
        weights_path(folder / bundle_file::kWeights),
        ranges_path(folder / bundle_file::kRanges),
        document(parse_bundle_json(read_file(graph_path), graph_path)),
        root(document, graph_path) {
    if (root["type"].text() != bundle_file::kGraphType) throw root["type"].refuse("is not that of a graph");
    weights = read_safetensors(weights_path);
    ranges = read_safetensors(ranges_path);
  }

  [[nodiscard]] Weight weight(const std::string& name, const Shape& shape) const {
    if (held == Weights::All || weights.contains(name)) return stored_weight(weights, name, shape, weights_path);
    return left_out(name, shape);
  }

  Weights held;
  fs::path graph_path, weights_path, ranges_path;
  Json document;
  BundleField root;
  TensorMap weights, ranges;
};

void read_nodes(const BundleField& root, const GraphFiles& files, const std::string& range_prefix, Graph& graph) {
  for (const BundleField& node : root["nodes"].items()) {
    const size_t index = graph.nodes().size();
    read_node(node, graph);
    for (const std::string& inner_name : node["ranges"].texts()) {
      graph.set_range(index, inner_name,
                      stored_range(files.ranges, range_prefix + range_name(index, inner_name), files.ranges_path));
    }
  }
}

bool is_for_tokens(Op op) { return op == Op::Embedding || op == Op::RotaryAngles || is_block(op); }

// The ops that all models share take more than a decoder gives them: constants, and shapes that broadcast.
bool suits_a_decoder(const Graph& graph, const Node& node) {
  if (!is_for_tokens(node.op) && node.op != Op::RmsNorm && node.op != Op::Linear && node.op != Op::Add) return false;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.inputs[i] == kAbsent || info_of(node.op).needs_constant(i)) continue;
    const Shape& shape = graph.shape(node.inputs[i]);
    if (!is_for_tokens(node.op) && (shape.size() != 2 || shape[0] != kTokens || shape[1] == kTokens)) return false;
    if (node.op == Op::Add && shape != graph.shape(node.output)) return false;
  }
  return true;
}

Shape read_fixed_shape(const BundleField& field) {
  Shape shape;
  for (const BundleField& dim : field.items()) shape.push_back(dim.integer(0, kMaxElements));
  shapes::check_size(shape);
  return shape;
}

TensorMap inner_ranges(const Graph& graph) {
  TensorMap ranges;
  for (size_t node = 0; node < graph.nodes().size(); ++node) {
    for (const auto& [inner_name, range] : graph.nodes()[node].ranges) ranges[range_name(node, inner_name)] = range;
  }
  return ranges;
}

// Returns its name, which is a hash of all that it is.
std::string store(const Weight& weight, TensorMap& tensors) {
  const auto hash = [](const Tensor& tensor, uint64_t seed) {
    return XXH3_128bits_withSeed(tensor.bytes().data(), tensor.bytes().size(), seed);
  };
  const XXH128_hash_t sum = hash(weight.values, hash(weight.scales, 0).low64);
  std::string name = fmt::format("{}_{}_{:016x}{:016x}", name_of(weight.values.dtype()),
                                 fmt::join(weight.values.shape(), "x"), sum.high64, sum.low64);
  tensors.emplace(name, weight.values);
  if (weight.scales.present()) tensors.emplace(scales_name(name), weight.scales);
  return name;
}

OrderedJson graph_json(const Graph& graph, const std::function<OrderedJson(ValueId)>& describe) {
  OrderedJson document;
  for (const char* list : {"inputs", "constants", "nodes"}) document[list] = OrderedJson::array();
  std::map<ValueId, size_t> numbers;
  const auto add_value = [&](const char* list, ValueId id) {
    document[list].push_back(describe(id));
    numbers.emplace(id, numbers.size());
  };
  for (const ValueId id : graph.inputs()) add_value("inputs", id);
  for (const ValueId id : used_constants(graph)) add_value("constants", id);

  for (const Node& node : graph.nodes()) {
    OrderedJson inputs = OrderedJson::array();
    for (const ValueId id : node.inputs) inputs.push_back(id == kAbsent ? OrderedJson() : OrderedJson(numbers.at(id)));
    std::vector<std::string> inner_names;
    for (const auto& [inner_name, range] : node.ranges) inner_names.push_back(inner_name);
    document["nodes"].push_back({{"op", info_of(node.op).name},
                                 {"name", node.name},
                                 {"inputs", inputs},
                                 {"attributes", attributes_json(node.attributes)},
                                 {"ranges", inner_names}});
    numbers.emplace(node.output, numbers.size());
  }
  if (graph.outputs().empty()) return document;
  for (const auto& [name, id] : graph.outputs())
    document["outputs"].push_back({{"name", name}, {"value", numbers.at(id)}});
  document["ranges"] = OrderedJson::array();
  for (const auto& [id, number] : numbers) {
    const std::optional<Range>& range = graph.value(id).range;
    if (range) document["ranges"].push_back({{"value", number}, {"low", range->low}, {"high", range->high}});
  }
  return document;
}

}  // namespace

void write_graph(const Graph& graph, const fs::path& folder) {
  OrderedJson document{{"type", bundle_file::kGraphType}};
  document.update(graph_json(graph, [&](ValueId id) {
    OrderedJson json{{"name", graph.value(id).name}, {"shape", shape_json(graph.value(id).shape)}};
    if (id == tied_table(graph)) json["from_head"] = true;
    return json;
  }));
  write_file(folder / bundle_file::kGraph, format_bundle_json(document));
  write_ranges(graph, folder / bundle_file::kRanges);
}

void write_sizes(const std::vector<Graph>& sizes, const fs::path& folder) {
  OrderedJson document{{"type", bundle_file::kGraphType}, {"sizes", OrderedJson::array()}};
  TensorMap weights, ranges;
  for (const Graph& graph : sizes) {
    const std::string prefix = fmt::format("{}.", document["sizes"].size());
    for (const auto& [name, range] : inner_ranges(graph)) ranges[prefix + name] = range;
    document["sizes"].push_back(graph_json(graph, [&](ValueId id) {
      const Value& value = graph.value(id);
      OrderedJson json{{"name", value.name}, {"shape", value.shape}, {"dtype", name_of(value.dtype)}};
      if (value.is_constant()) json["tensor"] = store(value.constant, weights);
      return json;
    }));
  }
  write_file(folder / bundle_file::kGraph, format_bundle_json(document));
  write_safetensors(folder / bundle_file::kWeights, weights);
  write_safetensors(folder / bundle_file::kRanges, ranges);
}

std::vector<Graph> read_sizes(const fs::path& folder, Weights weights) {
  const GraphFiles files(folder, weights);
  std::vector<Graph> sizes;
  for (const BundleField& root : files.root["sizes"].items()) {
    const std::string prefix = fmt::format("{}.", sizes.size());
    Graph& graph = sizes.emplace_back();
    for (const BundleField& input : root["inputs"].items()) {
      const DType dtype = find_dtype(input["dtype"].text());
      if (dtype == DType::I4) throw input["dtype"].refuse("is not that of an input");
      graph.add_input(input["name"].text(), read_fixed_shape(input["shape"]), dtype);
    }
    for (const BundleField& constant : root["constants"].items()) {
      const Shape shape = read_fixed_shape(constant["shape"]);
      graph.add_constant(constant["name"].text(), files.weight(constant["tensor"].text(), shape));
    }
    read_nodes(root, files, prefix, graph);
    if (std::ranges::any_of(graph.nodes(), is_for_tokens, &Node::op))
      throw root["nodes"].refuse("are a language model's");
    const auto last_value = static_cast<ValueId>(graph.values().size()) - 1;
    for (const BundleField& output : root["outputs"].items())
      graph.add_output(output["name"].text(), output["value"].int32(0, last_value));
    for (const BundleField& range : root["ranges"].items()) {
      const auto end = [&](const char* key) { return range[key].number<float>(-FLT_MAX, FLT_MAX); };
      graph.set_range(range["value"].int32(0, last_value), Range{end("low"), end("high")});
    }
  }
  if (sizes.empty()) throw files.root["sizes"].refuse("is empty");
  return sizes;
}

void write_ranges(const Graph& graph, const fs::path& file) {
  fs::remove(file);  // as in write_weights
  write_safetensors(file, inner_ranges(graph));
}

void load_ranges(Graph& graph, const fs::path& file) {
  for (const auto& [name, range] : read_safetensors(file)) {
    graph.set_range(std::stoul(name), name.substr(name.find('.') + 1), range);
  }
}

Graph read_graph(const fs::path& folder, Weights weights) {
  const GraphFiles files(folder, weights);
  const BundleField& root = files.root;
  Graph graph;
  for (const BundleField& input : root["inputs"].items()) graph.add_input(input["name"].text(), input["shape"].shape());
  for (const BundleField& constant : root["constants"].items()) {
    const std::string name = constant["name"].text();
    const Shape shape = constant["shape"].shape();
    graph.add_constant(name, constant["from_head"].flag(false) ? left_out(name, shape) : files.weight(name, shape));
  }
  read_nodes(root, files, "", graph);
  if (graph.nodes().empty()) throw root["nodes"].refuse("is empty");
  for (const Node& node : graph.nodes()) {
    if (!suits_a_decoder(graph, node))
      throw root["nodes"].refuse("holds " + node.name + ", which no language model has");
  }
  if (const ValueId table = tied_table(graph); table != kAbsent) {
    const Weight& gains = std::ranges::find(graph.values(), kTiedGains, &Value::name)->constant;
    const Weight* head = graph.nodes().back().op == Op::Linear ? graph.weight(graph.nodes().back(), 1) : nullptr;
    if (head == nullptr || head->values.shape() != graph.shape(table) || gains.values.size() != graph.width(table))
      throw root["constants"].refuse("tie the embedding to a head of another shape");
    graph.replace_constant(table, embedding_from_head(*head, gains.to_floats()));
  }
  return graph;
}

std::vector<Graph> read_graphs(const fs::path& folder, Component::Kind kind, Weights weights) {
  if (kind == Component::Kind::Network) return read_sizes(folder, weights);
  std::vector<Graph> one;
  one.push_back(read_graph(folder, weights));
  return one;
}

void write_weights(const Graph& graph, const fs::path& file) {
  std::vector<SafetensorsWriter::Entry> entries;
  TensorMap tensors;
  const auto add = [&](const std::string& name, const Tensor& tensor) {
    if (!tensors.emplace(name, tensor).second) throw internal_error("two constants are named " + name);
    entries.push_back({name, tensor.dtype(), tensor.shape()});
  };
  for (const ValueId id : used_constants(graph)) {
    if (id == tied_table(graph)) continue;
    const Value& value = graph.value(id);
    add(value.name, value.constant.values);
    if (value.constant.scales.present()) add(scales_name(value.name), value.constant.scales);
  }

  fs::remove(file);  // the graph may be mapped from it: a mapping outlives its file, but not a truncation
  SafetensorsWriter writer(file, entries);
  for (const SafetensorsWriter::Entry& entry : entries) {
    const Tensor& tensor = tensors.at(entry.name);
    writer.add(entry.name, tensor);
    tensor.release_pages();
  }
  writer.close();
}

void write_host_weights(const Graph& graph, const fs::path& file) {
  TensorMap tensors;
  std::set<ValueId> needed;
  for (ValueId id = 0; id < std::ssize(graph.values()); ++id) {
    if (graph.value(id).name == CoarseHead::kMeanRow || graph.value(id).name == kTiedGains) needed.insert(id);
  }
  // With either of those, the host reads the head and its norm too.
  const bool reads_head = !needed.empty();
  for (const auto& [matrix, factors] : Adapters(graph).factors) {
    for (const LowRank& each : factors) needed.insert({each.a, each.b});
  }
  for (const Node& node : graph.nodes()) {
    if (node.op == Op::Embedding || node.op == Op::RotaryAngles || (reads_head && &graph.nodes().back() - &node < 2))
      needed.insert(node.inputs.begin(), node.inputs.end());
  }
  for (const ValueId id : needed) {
    if (id == kAbsent || id == tied_table(graph) || !graph.value(id).is_constant()) continue;
    const Value& held = graph.value(id);
    tensors[held.name] = held.constant.values;
    if (held.constant.scales.present()) tensors[scales_name(held.name)] = held.constant.scales;
  }
  write_safetensors(file, tensors);
}

void write_host_weights(const std::vector<Graph>& sizes, const std::vector<Graph>& cpu_parts, const fs::path& file) {
  TensorMap tensors;
  for (const Graph& part : cpu_parts) {
    for (const ValueId id : used_constants(part)) store(part.value(id).constant, tensors);
  }
  // What stands in for a missing constant is F32, so those of other types stay, for the graph's types to hold.
  for (const Graph& graph : sizes) {
    for (const ValueId id : used_constants(graph)) {
      if (graph.value(id).dtype != DType::F32) store(graph.value(id).constant, tensors);
    }
  }
  write_safetensors(file, tensors);
}

void load_weights(Graph& graph, const fs::path& file) {
  const TensorMap tensors = read_safetensors(file);
  for (ValueId id = 0; id < std::ssize(graph.values()); ++id) {
    const Value& value = graph.value(id);
    if (value.is_constant() && tensors.contains(value.name)) {
      graph.replace_constant(id, stored_weight(tensors, value.name, value.shape, file));
    }
  }
}

}  // namespace hexcast
