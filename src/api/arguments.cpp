#include "api/arguments.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "api/boundary.h"
#include "base/platform.h"

namespace hexcast::api {
namespace {

// The options end without padding, so that a later field can never lie where an older caller left garbage.
static_assert(sizeof(hexcast_open_options) == offsetof(hexcast_open_options, parallel) + sizeof(size_t));
static_assert(sizeof(hexcast_generate_options) ==
              offsetof(hexcast_generate_options, repetition_penalty) + sizeof(float));
static_assert(HEXCAST_MAX_RANK == kMaxRank);

// `first_size` is the struct's size in the first release. A caller with an older header gets the defaults of later
// fields. One with a newer header passes as long as it leaves its further fields at 0, which is always their default.
template <class Options>
Options options_from(const Options* given, Options options, size_t first_size, std::string_view defaults) {
  constexpr size_t kLargest = 1024;
  if (given == nullptr) return options;
  if (given->struct_size < first_size || given->struct_size > kLargest) {
    throw UsageError(fmt::format("the options' struct_size is {}", given->struct_size),
                     fmt::format("start from {}", defaults));
  }
  const std::span bytes(reinterpret_cast<const char*>(given), given->struct_size);
  const size_t known = std::min(bytes.size(), sizeof(Options));
  if (std::ranges::any_of(bytes.subspan(known), [](char byte) { return byte != 0; })) {
    throw UsageError(fmt::format("an option is set that libhexcast {} does not have", hexcast_version()),
                     "use the library that the header came with");
  }
  std::memcpy(&options, given, known);
  return options;
}

template <class Number>
Number within(Number value, Number least, Number most, std::string_view name) {
  if (value >= least && value <= most) return value;
  throw UsageError(fmt::format("{} is {}", name, value), fmt::format("give a number from {} to {}", least, most));
}

bool is_set(const char* text) { return text != nullptr && *text != '\0'; }

// The first is the default.
template <class Choice>
Choice choice_from(const char* given, std::string_view what,
                   std::initializer_list<std::pair<std::string_view, Choice>> choices) {
  std::vector<std::string_view> names;
  for (const auto& [name, choice] : choices) {
    if (!is_set(given) || name == given) return choice;
    names.push_back(name);
  }
  throw UsageError(fmt::format("there is no {} called \"{}\"", what, given),
                   fmt::format("use one of: {}", fmt::join(names, ", ")));
}

// Absolute, because files are opened as they are needed, and by then the app may have changed its working folder.
fs::path path_from(std::string_view text) { return fs::absolute(path_from_utf8(text)); }

// In the order of their numbers, which start at HEXCAST_F32.
constexpr std::array kTypes{DType::F32, DType::F16, DType::BF16, DType::F64, DType::I8,  DType::I16, DType::I32,
                            DType::I64, DType::U8,  DType::U16,  DType::U32, DType::U64, DType::Bool};
static_assert(kTypes.size() == HEXCAST_BOOL - HEXCAST_F32 + 1);

std::string listed(const std::vector<TensorSpec>& tensors) {
  std::vector<std::string> parts;
  parts.reserve(tensors.size());
  for (const TensorSpec& tensor : tensors) {
    parts.push_back(fmt::format("{} {} [{}]", tensor.name, name_of(tensor.dtype), fmt::join(tensor.shape, ", ")));
  }
  return parts.empty() ? "nothing" : fmt::format("{}", fmt::join(parts, ", "));
}

UsageError misfit(const std::string& cause, const std::vector<Signature>& sizes) {
  std::vector<std::string> each;
  each.reserve(sizes.size());
  for (const Signature& size : sizes) each.push_back(listed(size.inputs));
  return {cause, fmt::format("give what the model takes: {}", fmt::join(each, "; or "))};
}

// Every size has the same inputs, by name and order. A fixed one that is left out is null.
std::vector<const hexcast_tensor*> in_model_order(std::span<const hexcast_tensor> given,
                                                  const std::vector<Signature>& sizes) {
  const std::vector<TensorSpec>& wanted = sizes.at(0).inputs;
  if (given.size() > wanted.size() || given.size() < count_free_inputs(sizes[0])) {
    throw misfit(fmt::format("the model has {} inputs, not {}", wanted.size(), given.size()), sizes);
  }
  std::vector<const hexcast_tensor*> ordered(wanted.size());
  std::vector<std::string> in_turn;
  for (const TensorSpec& input : wanted) {
    if (given.size() == wanted.size() || !input.fixed.present()) in_turn.push_back(input.name);
  }
  in_turn.resize(wanted.size());
  for (size_t i = 0; i < given.size(); ++i) {
    const std::string name = is_set(given[i].name) ? given[i].name : in_turn[i];
    const auto place = static_cast<size_t>(std::ranges::find(wanted, name, &TensorSpec::name) - wanted.begin());
    if (place == wanted.size()) throw misfit(fmt::format("the model has no input called \"{}\"", name), sizes);
    if (ordered[place] != nullptr) throw misfit(fmt::format("the input {} is given twice", name), sizes);
    ordered[place] = &given[i];
  }
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (ordered[i] == nullptr && !wanted[i].fixed.present())
      throw misfit("the input " + wanted[i].name + " is missing", sizes);
  }
  return ordered;
}

TensorSpec spec_from(const hexcast_tensor& tensor, const std::string& name) {
  const auto type = within<int32_t>(tensor.type, HEXCAST_F32, HEXCAST_BOOL, "the type of " + name);
  const auto rank = within<int32_t>(tensor.rank, 0, HEXCAST_MAX_RANK, "the rank of " + name);
  return {name, kTypes.at(static_cast<size_t>(type - HEXCAST_F32)), Shape(tensor.shape, tensor.shape + rank)};
}

Tensor copy_of(const hexcast_tensor& tensor, const TensorSpec& spec) {
  const size_t bytes = byte_count(spec.dtype, spec.shape);
  if (tensor.bytes != bytes) {
    throw UsageError(fmt::format("{} takes {} bytes, not {}", listed({spec}), bytes, tensor.bytes),
                     "give exactly its values");
  }
  if (bytes != 0) require_pointer(tensor.data, "the data of " + spec.name);
  const auto* start = static_cast<const uint8_t*>(tensor.data);
  std::vector<uint8_t> copy(start, start + bytes);
  if (spec.dtype == DType::Bool) {
    for (uint8_t& value : copy) value = value != 0 ? 1 : 0;
  }
  return {spec.dtype, spec.shape, std::move(copy)};
}

}  // namespace

std::string_view text_from(const char* text, size_t size, std::string_view name) {
  if (size == 0) return {};
  require_pointer(text, name);
  if (size == HEXCAST_UNTIL_NUL) return text;
  return {text, std::min(size, kMaxMessageBytes + 1)};
}

OpenSettings::OpenSettings(const char* folder, const hexcast_open_options* given)
    : options(options_from(given, HEXCAST_OPEN_DEFAULTS, offsetof(hexcast_open_options, user) + sizeof(void*),
                           "HEXCAST_OPEN_DEFAULTS")) {
  if (!is_set(folder)) throw UsageError("no bundle is named", "give a folder that hexcast compile wrote");
  bundle = path_from(folder);
  ModelOptions& model = service.model;
  if (is_set(options.prompt_cache)) model.prompt_cache = path_from(options.prompt_cache);
  if (options.parallel != 0)
    service.parallel = within<size_t>(options.parallel, 1, Scheduler::kMostParallel, "parallel");
  if (is_set(options.qnn)) model.qnn = path_from(options.qnn);
  if (is_set(options.soc)) model.soc = options.soc;
  name_local_soc(model.soc);
  const auto named = [](Device device) { return std::pair(name_of(device), device); };
  model.device = choice_from(
      options.device, "device",
      {named(Device::Auto), named(Device::Htp), named(Device::Hybrid), named(Device::Cpu), named(Device::Sim)});
  model.npu.power = choice_from<htp::Power>(
      options.power, "power",
      {{"burst", htp::Power::Burst}, {"balanced", htp::Power::Balanced}, {"saver", htp::Power::Saver}});
  within(options.threads, 0, 1024, "threads");
  if (options.context != 0) model.context = within(options.context, 4, INT32_MAX, "context");
  if (options.op_package_count != 0) require_pointer(static_cast<const void*>(options.op_packages), "op_packages");
  for (size_t i = 0; i < within<size_t>(options.op_package_count, 0, 1024, "op_package_count"); ++i) {
    require_pointer(options.op_packages[i], "an op package");
    model.npu.op_packages.emplace_back(options.op_packages[i]);
  }
}

GenerateSettings::GenerateSettings(const hexcast_generate_options* given) {
  const hexcast_generate_options options =
      options_from(given, HEXCAST_GENERATE_DEFAULTS,
                   offsetof(hexcast_generate_options, template_variables) + sizeof(char*), "HEXCAST_GENERATE_DEFAULTS");
  if (options.max_tokens != HEXCAST_NO_LIMIT) {
    reply.max_tokens = static_cast<size_t>(within(options.max_tokens, 0, INT32_MAX, "max_tokens"));
  }
  SamplingChoices& sampling = reply.sampling;
  if (options.temperature != HEXCAST_MODELS_OWN)
    sampling.temperature = within(options.temperature, 0.F, kHighestTemperature, "temperature");
  if (options.top_k != HEXCAST_MODELS_OWN) sampling.top_k = within(options.top_k, 0, INT32_MAX, "top_k");
  if (options.top_p != HEXCAST_MODELS_OWN) sampling.top_p = within(options.top_p, 0.F, 1.F, "top_p");
  if (options.min_p != 0)
    sampling.min_p = options.min_p == HEXCAST_NO_LIMIT ? 0 : within(options.min_p, 0.F, 1.F, "min_p");
  if (options.repetition_penalty != 0) {
    sampling.repetition_penalty =
        within(options.repetition_penalty, kLeastRepetitionPenalty, kMostRepetitionPenalty, "repetition_penalty");
  }
  if (options.seed != HEXCAST_RANDOM_SEED) reply.seed = options.seed;
  if (!is_set(options.template_variables)) return;
  const std::string remedy = R"(give a JSON object, such as {"enable_thinking": false})";
  try {
    variables = parse_ordered_json(options.template_variables, "template_variables");
  } catch (const Error& error) {
    throw UsageError(error.cause(), remedy);
  }
  if (!variables.is_object()) throw UsageError("template_variables is not an object", remedy);
  reply.variables = &variables;
}

hexcast_type type_for(DType dtype) {
  const auto place = std::ranges::find(kTypes, dtype) - kTypes.begin();
  if (place == std::ssize(kTypes)) throw internal_error(fmt::format("a model takes or gives {}", name_of(dtype)));
  return HEXCAST_F32 + static_cast<hexcast_type>(place);
}

FittedInputs fit_inputs(std::span<const hexcast_tensor> given, const std::vector<Signature>& sizes) {
  const std::vector<const hexcast_tensor*> ordered = in_model_order(given, sizes);
  std::vector<TensorSpec> specs;
  specs.reserve(ordered.size());
  for (size_t i = 0; i < ordered.size(); ++i) {
    specs.push_back(ordered[i] != nullptr ? spec_from(*ordered[i], sizes[0].inputs[i].name) : sizes[0].inputs[i]);
  }

  const auto alike = [](const TensorSpec& a, const TensorSpec& b) {
    return b.fixed.present() || (a.dtype == b.dtype && a.shape == b.shape);
  };
  const auto found =
      std::ranges::find_if(sizes, [&](const Signature& size) { return std::ranges::equal(size.inputs, specs, alike); });
  if (found == sizes.end()) throw misfit("the model does not take " + listed(specs), sizes);
  FittedInputs fitted;
  fitted.size = static_cast<size_t>(found - sizes.begin());
  for (size_t i = 0; i < ordered.size(); ++i) {
    fitted.tensors.push_back(ordered[i] != nullptr ? copy_of(*ordered[i], specs[i]) : found->inputs[i].fixed);
  }
  return fitted;
}

}  // namespace hexcast::api
