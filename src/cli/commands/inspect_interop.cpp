#include "cli/commands/inspect_interop.h"

#include <fmt/format.h>

#include <cmath>

#include "backend/htp/run/port_data.h"
#include "base/error.h"
#include "base/json.h"
#include "cli/terminal.h"
#include "interop/planned_network.h"
#include "interop/pte_decoder.h"
#include "samples/wording.h"

namespace hexcast::cli {
namespace {

TensorSpec spec_of(const Port& port) {
  return {.name = port.name, .dtype = htp::stored_type(port), .shape = port.shape};
}

OrderedJson tensor_json(const TensorSpec& spec) {
  if (!spec.has_shape) return {{"name", spec.name}, {"dtype", nullptr}, {"shape", nullptr}};
  return {{"name", spec.name}, {"dtype", numpy_name(spec.dtype)}, {"shape", spec.shape}};
}

OrderedJson tensor_json(const Port& port) {
  OrderedJson json = tensor_json(spec_of(port));
  if (port.scale != 0) json.update({{"scale", port.scale}, {"zero_point", -int64_t{port.offset}}});
  return json;
}

std::string tensor_text(const TensorSpec& spec) {
  return fmt::format("{}: {}", spec.name, spec.has_shape ? type_and_shape(spec) : "not a plain tensor");
}

std::string tensor_text(const Port& port) {
  const std::string text = tensor_text(spec_of(port));
  return port.scale == 0 ? text
                         : fmt::format("{}, scale {:.6g}, zero point {}", text, port.scale, -int64_t{port.offset});
}

// Of a signature or a compiled graph.
OrderedJson interface_json(const auto& callee) {
  OrderedJson json{{"name", callee.name}, {"inputs", OrderedJson::array()}, {"outputs", OrderedJson::array()}};
  for (const auto& input : callee.inputs) json["inputs"].push_back(tensor_json(input));
  for (const auto& output : callee.outputs) json["outputs"].push_back(tensor_json(output));
  return json;
}

void print_interface(const auto& callee, std::string_view indent) {
  for (const auto& input : callee.inputs) print(fmt::format("{}input   {}\n", indent, tensor_text(input)));
  for (const auto& output : callee.outputs) print(fmt::format("{}output  {}\n", indent, tensor_text(output)));
}

// The one number that a method without steps gives; null for any other.
OrderedJson constant_of(const pte::Method& method) {
  if (!method.steps.empty() || method.outputs.size() != 1) return nullptr;
  const double number = method.values[method.outputs[0]].number.value_or(NAN);
  if (!std::isfinite(number)) return nullptr;
  return std::abs(number) < 0x1p53 && number == std::trunc(number) ? OrderedJson(std::llround(number))
                                                                   : OrderedJson(number);
}

OrderedJson pte_json(const interop::PteModel& model) {
  OrderedJson json{{"format", "pte"},
                   {"methods", OrderedJson::array()},
                   {"constants", OrderedJson::object()},
                   {"refusal", nullptr},
                   {"language_model", nullptr}};
  for (const pte::Method& method : model.methods()) {
    if (const OrderedJson constant = constant_of(method); !constant.is_null())
      json["constants"][method.name] = constant;
    if (method.steps.empty()) continue;
    OrderedJson described = interface_json(model.signature_of(method));
    described["npu_calls"] =
        std::ranges::count_if(method.steps, [](const auto& step) { return step.binary.has_value(); });
    described["unsupported"] = interop::unsupported_steps(method);
    json["methods"].push_back(described);
  }
  try {
    static_cast<void>(interop::entries_of(model));
    if (interop::is_decoder(model)) {
      const interop::PteLanguageModel language(model);
      json["language_model"] = {
          {"context", language.context({})}, {"prefill", language.prefill()}, {"vocabulary", language.vocabulary()}};
    }
  } catch (const Error& error) {
    json["refusal"] = error.cause();
  }
  json["binaries"] = binaries_json(model.binaries());
  return json;
}

}  // namespace

OrderedJson binaries_json(const interop::Binaries& binaries) {
  OrderedJson all = OrderedJson::array();
  for (const interop::Binary& binary : binaries.all()) {
    const htp::BinaryDescription& description = binary.description;
    OrderedJson graphs = OrderedJson::array();
    for (const CompiledGraph& graph : description.graphs) graphs.push_back(interface_json(graph));
    all.push_back({{"soc", binary.soc() != nullptr ? OrderedJson(binary.soc()->name) : OrderedJson()},
                   {"arch", description.arch != 0 ? OrderedJson(description.arch) : OrderedJson()},
                   {"qnn", description.qnn_build},
                   {"bytes", binary.stored.data.size()},
                   {"shared_weights", description.shares_weights},
                   {"graphs", graphs}});
  }
  return all;
}

void print_binaries(const interop::Binaries& binaries) {
  for (const interop::Binary& binary : binaries.all()) {
    print(fmt::format("\nContext binary: {}, QNN {}, {:.2f} MB{}\n", binary.chip(), binary.description.qnn_build,
                      static_cast<double>(binary.stored.data.size()) / 1e6,
                      binary.description.shares_weights ? ", weights shared between graphs" : ""));
    for (const CompiledGraph& graph : binary.description.graphs) {
      print(fmt::format("  graph   {}\n", graph.name));
      print_interface(graph, "    ");
    }
  }
}

void inspect_pte(const InspectOptions& options, const Environment& environment) {
  const interop::PteModel model(options.file, options.qnn, environment.reporter);
  const OrderedJson json = pte_json(model);
  if (environment.json) return print_json(json);
  print(fmt::format("{}: an ExecuTorch program\n", model.name()));
  if (const OrderedJson& language = json["language_model"]; !language.is_null()) {
    print(fmt::format("  a language model: context {} tokens, prefill {}, vocabulary {}\n", language["context"].dump(),
                      language["prefill"].dump(), language["vocabulary"].dump()));
  }
  if (!json["refusal"].is_null()) print(fmt::format("  limit: {}\n", json["refusal"].get<std::string>()));
  for (const pte::Method& method : model.methods()) {
    if (method.steps.empty()) continue;
    print(fmt::format("\nMethod {}\n", method.name));
    print_interface(model.signature_of(method), "  ");
    for (const std::string& step : interop::unsupported_steps(method)) print(fmt::format("  on CPU  {}\n", step));
  }
  if (!json["constants"].empty()) print("\nConstants\n");
  for (const auto& [name, value] : json["constants"].items()) print(fmt::format("  {:<24} {}\n", name, value.dump()));
  print_binaries(model.binaries());
}

void inspect_context_binary(const InspectOptions& options, const Environment& environment) {
  const interop::Binaries binaries(options.file, options.qnn, environment.reporter);
  if (environment.json) return print_json({{"format", "context_binary"}, {"binaries", binaries_json(binaries)}});
  print(fmt::format("{}: a QNN context binary\n", options.file.string()));
  print_binaries(binaries);
}

}  // namespace hexcast::cli
