#include "bundle/manifest.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>
#include <cfloat>
#include <memory>
#include <optional>

#include "base/json.h"
#include "bundle/field.h"
#include "bundle/layout.h"
#include "bundle/migration.h"

namespace hexcast {
namespace {

// Rounding can take a divergence of zero a little below it.
constexpr double kLeastKl = -1e-3;

std::string hex(XXH64_hash_t hash) { return fmt::format("{:016x}", hash); }

// Over the text and not the parsed values, so that it never depends on how a library prints a number.
std::string own_checksum(std::string_view text) {
  std::string covered(text.substr(0, text.rfind("\"checksum\"")));
  covered.erase(0, covered.find('{'));
  std::erase(covered, '\r');
  return hex(XXH3_64bits(covered.data(), covered.size()));
}

template <class T, class Convert>
OrderedJson list_json(const std::vector<T>& items, Convert convert) {
  OrderedJson json = OrderedJson::array();
  for (const T& item : items) json.push_back(convert(item));
  return json;
}

OrderedJson estimate_json(const std::optional<uint64_t>& estimate) {
  return estimate ? OrderedJson(*estimate) : OrderedJson();
}

std::optional<uint64_t> read_estimate(const BundleField& field) {
  if (!field) return std::nullopt;
  return field.integer(0);
}

OrderedJson accuracy_json(const Accuracy& accuracy) {
  return {{"kl", accuracy.kl}, {"top1", accuracy.top1}, {"tokens", accuracy.tokens}};
}

Accuracy read_accuracy(const BundleField& field) {
  return {.kl = field["kl"].number(kLeastKl), .top1 = field["top1"].number(0, 1), .tokens = field["tokens"].integer(0)};
}

OrderedJson port_json(const Port& port) {
  return {{"name", port.name},
          {"role", port.role},
          {"layer", port.layer},
          {"dtype", port.dtype},
          {"shape", shape_json(port.shape)},
          {"scale", port.scale},
          {"offset", port.offset}};
}

std::vector<Port> read_ports(const BundleField& list) {
  std::vector<Port> ports;
  for (const BundleField& field : list.items()) {
    ports.push_back({.name = field["name"].text(),
                     .role = field["role"].text(),
                     .layer = field["layer"].int32(-1),
                     .dtype = field["dtype"].text(),
                     .shape = field["shape"].shape(),
                     .scale = field["scale"].number<float>(0, FLT_MAX),
                     .offset = field["offset"].int32(INT32_MIN)});
    if (std::ranges::count(ports.back().shape, kTokens) != 0) throw field["shape"].refuse("is not fixed");
  }
  return ports;
}

OrderedJson errors_json(const std::vector<OutputError>& errors) {
  return list_json(errors,
                   [](const auto& error) { return OrderedJson{{"output", error.output}, {"snr_db", error.snr_db}}; });
}

std::vector<OutputError> read_errors(const BundleField& list) {
  std::vector<OutputError> errors;
  for (const BundleField& field : list.items()) errors.push_back({field["output"].text(), field["snr_db"].number()});
  return errors;
}

OrderedJson layer_errors_json(const std::vector<LayerError>& errors) {
  return list_json(errors, [](const LayerError& error) {
    return OrderedJson{{"added_db", error.added_db}, {"stream_db", error.stream_db}};
  });
}

// The CPU's keys have a prefix.
void add_measurement(OrderedJson& json, const std::string& prefix, const Measurement& measured,
                     const Component& component) {
  if (!component.is_decoder()) {
    json[prefix + "errors"] = errors_json(measured.errors);
    return;
  }
  json[prefix + "accuracy"] = accuracy_json(measured.accuracy);
  json[prefix + "layer_errors"] = layer_errors_json(measured.layer_errors);
  if (measured.sink_kl) json[prefix + "sink_kl"] = *measured.sink_kl;
}

Measurement read_measurement(const BundleField& parent, const std::string& prefix, const Component& component) {
  if (!component.is_decoder()) return {.errors = read_errors(parent[prefix + "errors"])};
  Measurement measured{read_accuracy(parent[prefix + "accuracy"])};
  if (const BundleField kl = parent[prefix + "sink_kl"]) measured.sink_kl = kl.number(kLeastKl);
  for (const BundleField& field : parent[prefix + "layer_errors"].items()) {
    measured.layer_errors.push_back(
        {static_cast<int>(measured.layer_errors.size()), field["added_db"].number(), field["stream_db"].number()});
  }
  return measured;
}

std::string text_if_any(const BundleField& field) { return field ? field.text() : ""; }

OrderedJson compiled_graph_json(const CompiledGraph& graph) {
  OrderedJson json{{"name", graph.name},
                   {"binary", graph.binary},
                   {"tokens", graph.tokens},
                   {"context", graph.context},
                   {"shard", graph.shard},
                   {"shards", graph.shards},
                   {"form", graph.variant},
                   {"cycles", estimate_json(graph.cycles)},
                   {"microseconds", estimate_json(graph.microseconds)},
                   {"inputs", list_json(graph.inputs, port_json)},
                   {"outputs", list_json(graph.outputs, port_json)}};
  if (graph.tokens == 0) json["size"] = graph.size;
  if (graph.verifies_drafts) json["verifies_drafts"] = true;
  return json;
}

CompiledGraph read_compiled_graph(const BundleField& field, const Target& target, const Component& component) {
  const int32_t shards = field["shards"].int32(1);
  CompiledGraph graph{.name = field["name"].text(),
                      .binary = field["binary"].int32(0, static_cast<int32_t>(target.binaries.size()) - 1),
                      .tokens = field["tokens"].int32(component.is_decoder() ? 1 : 0, component.context),
                      .context = field["context"].int32(0, component.context),
                      .shard = field["shard"].int32(0, shards - 1),
                      .shards = shards,
                      .inputs = read_ports(field["inputs"]),
                      .outputs = read_ports(field["outputs"]),
                      .cycles = read_estimate(field["cycles"]),
                      .microseconds = read_estimate(field["microseconds"])};
  if (!component.is_decoder()) graph.size = field["size"].int32(0);
  graph.verifies_drafts = field["verifies_drafts"].flag(false);
  for (const auto& [name, choice] : field["form"].members()) graph.variant[name] = choice.int32(INT32_MIN);
  return graph;
}

InputRanges read_input_ranges(const BundleField& all) {
  InputRanges ranges;
  for (const auto& [input, field] : all.members()) {
    const auto number = [&](const char* key, double least) { return field[key].number<float>(least, FLT_MAX); };
    const float low = number("low", -FLT_MAX);
    ranges[input] = {{low, number("high", low)}, number("least_peak", 0), field["takes_zeros"].flag()};
  }
  return ranges;
}

SamplingChoices read_sampling(const BundleField& field) {
  const auto number = [&](const char* key, double least, double most) {
    return field.has(key) ? std::optional(field[key].number<float>(least, most)) : std::nullopt;
  };
  return {.temperature = number("temperature", 0, kHighestTemperature),
          .top_k = field.has("top_k") ? std::optional(field["top_k"].int32(0)) : std::nullopt,
          .top_p = number("top_p", 0, 1),
          .min_p = number("min_p", 0, 1),
          .repetition_penalty = number("repetition_penalty", 0.1, kMostRepetitionPenalty)};
}

bool stays_inside(const std::string& name) {
  const fs::path path(name);
  return !path.has_root_path() && path.has_filename() && name.find('\0') == std::string::npos &&
         std::ranges::none_of(path, [](const fs::path& part) { return part == ".." || part == "."; });
}

auto read_files(const BundleField& list) {
  decltype(ManifestFile::files) files;
  for (const auto& [name, field] : list.members()) {
    if (!stays_inside(name)) throw list.refuse(fmt::format("names {}, which is not a path inside the bundle", name));
    files[name] = {.bytes = static_cast<uint64_t>(field["bytes"].integer(0)), .xxh3 = field["xxh3"].text()};
  }
  return files;
}

void add_component(const BundleField& field, const BundleField& files, ManifestFile& file) {
  std::vector<Component>& components = file.manifest.components;
  const Component& added = components.emplace_back(read_component(field));
  if (std::ranges::count(components, added.name, &Component::name) > 1) throw field["component"].refuse("is repeated");
  const auto lists = [&](std::string_view name) {
    return file.files.contains((file.manifest.folder_of(components.size() - 1) / name).generic_string());
  };
  for (const std::string_view name : bundle_file::kRequired) {
    if (!lists(name) && (name != bundle_file::kTokenizer || added.is_decoder()))
      throw files.refuse(fmt::format("lacks {}", name));
  }
  for (const Target& target : added.targets) {
    for (const std::string& binary : target.binaries) {
      if (!lists(binary)) throw field["targets"].refuse("names the unlisted file " + binary);
    }
  }
}

// The type and the format are all that a later format promises to keep, so they are read before anything else.
void check_envelope(const BundleField& root, std::string_view text, const fs::path& source) {
  if (root["type"].text() != bundle_file::kManifestType) throw root["type"].refuse("is not that of a bundle");
  if (const int64_t format = root["format"].integer(1); format > kBundleFormat) {
    throw Error(fmt::format("{} is in bundle format {}, which is newer than this hexcast's ({})", source.string(),
                            format, kBundleFormat),
                "upgrade hexcast, or compile the model again with this one");
  }
  if (root["checksum"].text() != own_checksum(text)) throw root.refuse("has changed since it was written");
}

}  // namespace

FileRecord measure_file(const fs::path& path) {
  constexpr size_t kStep = size_t{4} << 20;
  const MappedFile file(path);
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(), XXH3_freeState);
  if (state == nullptr) throw std::bad_alloc();
  XXH3_64bits_reset(state.get());
  for (std::span rest = file.bytes(); !rest.empty();) {
    const std::span part = rest.first(std::min(kStep, rest.size()));
    XXH3_64bits_update(state.get(), part.data(), part.size());
    file.release(part);
    rest = rest.subspan(part.size());
  }
  return {.bytes = file.bytes().size(), .xxh3 = hex(XXH3_64bits_digest(state.get()))};
}

OrderedJson sampling_json(const SamplingChoices& sampling) {
  OrderedJson json = OrderedJson::object();
  // As its authors wrote it, and not as the nearest double to that float.
  const auto add = [&](const char* key, const auto& choice) {
    if (choice) json[key] = OrderedJson::parse(fmt::to_string(*choice));
  };
  add("temperature", sampling.temperature);
  add("top_k", sampling.top_k);
  add("top_p", sampling.top_p);
  add("min_p", sampling.min_p);
  add("repetition_penalty", sampling.repetition_penalty);
  return json;
}

OrderedJson target_json(const Target& target, const Component& component) {
  OrderedJson json{{"soc", target.soc},
                   {"arch", target.arch},
                   {"qnn_build", target.qnn_build},
                   {"shared_weights", target.shared_weights},
                   {"forms_from", target.variants_from}};
  add_measurement(json, "", target.npu, component);
  json.update({{"binaries", target.binaries}, {"graphs", list_json(target.graphs, compiled_graph_json)}});
  if (component.is_decoder()) return json;
  json["measured_on"] = target.measured_on;
  json["cpu_nodes"] = list_json(target.cpu_nodes, [](const CpuNode& each) {
    return OrderedJson{{"node", each.node}, {"op", each.op}, {"reason", each.reason}};
  });
  json["input_ranges"] = OrderedJson::object();
  for (const auto& [input, range] : target.input_ranges) {
    json["input_ranges"][input] = {{"low", range.values.low},
                                   {"high", range.values.high},
                                   {"least_peak", range.least_peak},
                                   {"takes_zeros", range.takes_zeros}};
  }
  return json;
}

Target read_target(const BundleField& field, const Component& component) {
  Target target{.soc = field["soc"].text(),
                .arch = field["arch"].int32(1),
                .qnn_build = field["qnn_build"].text(),
                .shared_weights = field["shared_weights"].flag(),
                .variants_from = field["forms_from"].text(),
                .binaries = field["binaries"].texts()};
  target.npu = read_measurement(field, "", component);
  for (const BundleField& graph : field["graphs"].items())
    target.graphs.push_back(read_compiled_graph(graph, target, component));
  if (component.is_decoder()) return target;
  target.measured_on = field["measured_on"].text();
  for (const BundleField& each : field["cpu_nodes"].items())
    target.cpu_nodes.push_back({each["node"].text(), each["op"].text(), each["reason"].text()});
  target.input_ranges = read_input_ranges(field["input_ranges"]);
  return target;
}

OrderedJson component_json(const Component& component) {
  OrderedJson json{{"component", component.name},
                   {"takes_tensors", !component.is_decoder()},
                   {"quant", component.recipe.name},
                   {"widened", component.kept_at_8_bits}};
  if (component.npu_only) json["npu_only"] = true;
  add_measurement(json, "cpu_", component.cpu, component);
  if (component.is_decoder()) {
    json.update({{"context", component.context}, {"prefill", component.prefill}});
  } else {
    json.update({{"inner_errors", errors_json(component.inner_errors)},
                 {"measured_with", component.measured_with},
                 {"cpu_bits", static_cast<int>(component.cpu_precision)},
                 {"dimension_names", component.dimension_names}});
    if (!component.samples_hash.empty()) json["samples_hash"] = component.samples_hash;
    if (!component.pooling.empty()) json["pooling"] = component.pooling;
  }
  json["targets"] = list_json(component.targets, [&](const Target& target) { return target_json(target, component); });
  return json;
}

Component read_component(const BundleField& field) {
  const std::optional<Recipe> recipe = find_recipe(field["quant"].text());
  if (!recipe) throw field["quant"].mismatch("a recipe");
  Component component{.name = field["component"].text(),
                      .kind = field["takes_tensors"].flag() ? Component::Kind::Network : Component::Kind::Decoder,
                      .recipe = *recipe,
                      .kept_at_8_bits = field["widened"].texts(),
                      .npu_only = field["npu_only"].flag(false)};
  if (component.is_decoder()) {
    component.context = field["context"].int32(1);
    component.prefill = field["prefill"].int32(1, component.context);
  } else {
    component.inner_errors = read_errors(field["inner_errors"]);
    component.measured_with = field["measured_with"].text();
    component.cpu_precision = static_cast<CpuPrecision>(field["cpu_bits"].int32(8, 32));
    component.samples_hash = text_if_any(field["samples_hash"]);
    for (const auto& [input, names] : field["dimension_names"].members())
      component.dimension_names[input] = names.texts();
    component.pooling = text_if_any(field["pooling"]);
    if (field.has("pooling") && std::ranges::count(kPoolings, component.pooling) == 0)
      throw field["pooling"].refuse("is not a kind of pooling");
  }
  component.cpu = read_measurement(field, "cpu_", component);
  for (const BundleField& target : field["targets"].items())
    component.targets.push_back(read_target(target, component));
  return component;
}

std::string format_manifest(const ManifestFile& file) {
  const Manifest& manifest = file.manifest;
  OrderedJson json{
      {"type", bundle_file::kManifestType}, {"format", kBundleFormat},   {"name", manifest.name},
      {"hub_id", manifest.hub_id},          {"family", manifest.family}, {"parameters", manifest.parameters}};
  if (!manifest.hub_commit.empty()) json["hub_commit"] = manifest.hub_commit;
  if (manifest.components.front().is_decoder()) {
    json.update({{"special_tokens", file.special_tokens}, {"stop_tokens", file.stop_tokens}});
    if (file.sampling != SamplingChoices()) json["sampling"] = sampling_json(file.sampling);
  }
  json["files"] = OrderedJson::object();
  for (const auto& [name, record] : file.files) json["files"][name] = {{"bytes", record.bytes}, {"xxh3", record.xxh3}};
  json.update(component_json(manifest.components.front()));
  json["further_components"] =
      list_json(std::vector(manifest.components.begin() + 1, manifest.components.end()), component_json);
  for (const auto& [device, accuracy] : manifest.whole) json["whole"][device] = accuracy_json(accuracy);
  json["checksum"] = "";
  std::string text = format_bundle_json(json);
  return text.insert(text.rfind('"'), own_checksum(text));
}

ManifestFile parse_manifest(std::string_view text, const fs::path& source) {
  Json document = parse_bundle_json(text, source);
  const BundleField root(document, source);
  check_envelope(root, text, source);
  migrate_manifest(document);

  // Not one nested initializer: g++ 12 destroys the inner aggregate twice if a later member throws.
  ManifestFile file;
  file.format = root["format"].int32(1);
  file.manifest = {.name = root["name"].text(),
                   .hub_id = root["hub_id"].text(),
                   .hub_commit = text_if_any(root["hub_commit"]),
                   .family = root["family"].text(),
                   .parameters = root["parameters"].integer(0)};
  file.files = read_files(root["files"]);
  add_component(root, root["files"], file);
  for (const BundleField& further : root["further_components"].items()) add_component(further, root["files"], file);
  if (root.has("whole")) {
    for (const auto& [device, field] : root["whole"].members()) file.manifest.whole[device] = read_accuracy(field);
  }
  if (file.manifest.hears() && file.manifest.components.size() != 2)
    throw root["further_components"].refuse("lacks the encoder");
  if (file.manifest.components.front().is_decoder()) {
    for (const auto& [name, token] : root["special_tokens"].members()) file.special_tokens[name] = token.text();
    for (const BundleField& token : root["stop_tokens"].items()) file.stop_tokens.push_back(token.int32(0));
    if (root.has("sampling")) file.sampling = read_sampling(root["sampling"]);
  }
  return file;
}

}  // namespace hexcast
