#include "interop/pte_decoder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "backend/htp/run/port_data.h"
#include "base/error.h"
#include "graph/builder.h"

namespace hexcast::interop {
namespace {

using Method = PteLanguageModel::Method;

constexpr std::string_view kDecode = "kv_forward", kPrefill = "prefill_forward";
enum Input : uint8_t { kTokenIds, kMask, kPositions, kFirstCache };
enum Output : uint8_t { kLogits, kFirstNew };

// K has its cells along the last axis, and V along the one before.
size_t cell_axis(const Shape& shape, size_t cache, size_t caches) {
  return shape.size() - (cache < caches / 2 ? 1 : 2);
}

Error unusual(const std::string& model, std::string_view how) {
  return {fmt::format("{} is not a language model of the form that hexcast knows: {}", model, how),
          "run its methods on tensors, with --input; or compile the checkpoint that it was made from"};
}

Method read_method(const PteModel& model, const pte::Method& source) {
  const auto require = [&](bool holds, std::string_view what) {
    if (!holds) throw unusual(model.name(), fmt::format("{} does not {}", source.name, what));
  };
  Method method{.plan = model.plan_of(source)};
  const auto [name, inputs, outputs] = model.signature_of(source);
  const size_t caches = outputs.size() - kFirstNew;
  require(outputs.size() % 2 == 1 && caches != 0 && inputs.size() == kFirstCache + caches,
          "take tokens, one mask, positions and the cache");
  const int64_t rows = element_count(inputs[kTokenIds].shape);
  const Shape& mask = inputs[kMask].shape;
  require(rows > 0 && !is_float(inputs[kTokenIds].dtype) && element_count(inputs[kPositions].shape) == rows &&
              !mask.empty() && mask.back() > rows && element_count(mask) == rows * mask.back(),
          "take one sequence of tokens, with a mask and their positions");
  method.rows = static_cast<int32_t>(rows);
  method.past = static_cast<int32_t>(mask.back() - rows);
  for (size_t i = 0; i < caches; ++i) {
    const TensorSpec& fresh = outputs[kFirstNew + i];
    Shape past = fresh.shape;
    require(past.size() >= 2 && past[cell_axis(past, i, caches)] == rows, "give a new K and V for each token");
    past[cell_axis(past, i, caches)] = method.past;
    require(inputs[kFirstCache + i].shape == past && inputs[kFirstCache + i].dtype == fresh.dtype,
            "give K and V as it takes them");
  }
  const TensorSpec& logits = outputs[kLogits];
  for (const NpuCall& call : method.plan.calls) {
    const auto found = std::ranges::find(call.outputs, method.plan.graph.outputs()[kLogits].value);
    if (found != call.outputs.end()) method.logits = call.graph.outputs[found - call.outputs.begin()];
  }
  method.logits.shape = logits.shape;
  require(!logits.shape.empty() && logits.shape.back() > 0 &&
              element_count(logits.shape) == rows * logits.shape.back() &&
              (is_float(logits.dtype) || method.logits.scale != 0),
          "give logits for each token");
  return method;
}

// A method with the cache in its own layout, so that going from one method to the other moves nothing.
class Caller {
 public:
  Caller(const Method& described, htp::Executor& executor, ThreadPool& threads)
      : method(described), runner_(described.plan, &executor, threads) {
    for (size_t i = kFirstNew; i < method.plan.graph.outputs().size(); ++i) {
      const Value& past = input(kFirstCache + caches_.size());
      caches_.push_back(std::make_shared<std::vector<std::byte>>(element_count(past.shape) * bits_of(past.dtype) / 8));
    }
  }

  // Rows that are left over hold token 0, and no other row sees them.
  std::vector<Tensor> call(std::span<const Row> rows) {
    const int64_t width = method.past + method.rows;
    // A mask of integers is fixed point that ends at zero.
    const DType mask_type = input(kMask).dtype;
    const float seen = is_float(mask_type) ? 0 : std::ldexp(1.0F, bits_of(mask_type)) - 1;
    const float hidden = is_float(mask_type) ? -10'000 : 0;
    std::vector<float> mask(method.rows * width, hidden);
    std::vector<int32_t> tokens(method.rows), positions(method.rows);
    for (int32_t row = 0; row < method.rows; ++row) {
      std::fill_n(mask.begin() + row * width, rows.front().position, seen);
      std::fill_n(mask.begin() + row * width + method.past, row + 1, seen);
    }
    std::ranges::transform(rows, tokens.begin(), &Row::token);
    std::ranges::transform(rows, positions.begin(), &Row::position);
    std::vector<Tensor> inputs;
    inputs.push_back(Tensor(DType::I32, input(kTokenIds).shape, std::move(tokens)).cast(input(kTokenIds).dtype));
    inputs.push_back(Tensor(DType::F32, input(kMask).shape, std::move(mask)).cast(mask_type));
    inputs.push_back(Tensor(DType::I32, input(kPositions).shape, std::move(positions)).cast(input(kPositions).dtype));
    for (const auto& cache : caches_) {
      const Value& past = input(inputs.size());
      inputs.emplace_back(past.dtype, past.shape, std::span(*cache), cache);
    }
    return runner_.run(inputs);
  }

  // Keeps as much of any method's new K and V as this one will ever read.
  void store(std::span<const Row> rows, std::span<const Tensor> fresh) {
    const int64_t first = rows.front().position;
    const int64_t count = std::min(std::ssize(rows), method.past - first);
    for (size_t i = 0; i < fresh.size() && count > 0; ++i) {
      const Shape& shape = fresh[i].shape();
      const size_t axis = cell_axis(shape, i, fresh.size());
      const int64_t cell_bytes = (axis + 1 < shape.size() ? shape.back() : 1) * bits_of(fresh[i].dtype()) / 8;
      const int64_t lines = std::ssize(fresh[i].bytes()) / (shape[axis] * cell_bytes);
      for (int64_t line = 0; line < lines; ++line) {
        std::memcpy(caches_[i]->data() + (line * method.past + first) * cell_bytes,
                    fresh[i].bytes().data() + line * shape[axis] * cell_bytes, count * cell_bytes);
      }
    }
  }

  Method method;

 private:
  [[nodiscard]] const Value& input(size_t place) const {
    return method.plan.graph.value(method.plan.graph.inputs()[place]);
  }

  PlanRunner runner_;
  std::vector<std::shared_ptr<std::vector<std::byte>>> caches_;
};

class PteDecoder : public Decoder {
 public:
  PteDecoder(const std::vector<Method>& methods, std::unique_ptr<htp::Executor> executor, ThreadPool& threads)
      : executor_(std::move(executor)) {
    for (const Method& method : methods) callers_.push_back(std::make_unique<Caller>(method, *executor_, threads));
  }

  void forward(std::span<const Row> rows, const CellPool& /*pool*/, std::span<float> outputs) override {
    if (std::ranges::any_of(rows, [](const Row& row) { return row.sequence != 0; })) {
      throw internal_error("a .pte holds one sequence");
    }
    auto output = outputs.begin();
    while (!rows.empty()) {
      const bool is_prompt =
          std::ssize(rows) > callers_.front()->method.rows && rows.front().position <= callers_.back()->method.past;
      Caller& caller = is_prompt ? *callers_.back() : *callers_.front();
      const std::span<const Row> taken = rows.first(std::min<size_t>(rows.size(), caller.method.rows));
      const std::vector<Tensor> results = caller.call(taken);
      for (const auto& each : callers_) each->store(taken, std::span(results).subspan(kFirstNew));
      const Tensor& logits = results[kLogits];
      const Port& port = caller.method.logits;
      for (size_t row = 0; row < taken.size(); ++row) {
        if (!taken[row].wants_output) continue;
        logits.read_row(static_cast<int64_t>(row), &*output);
        for (const auto end = output + logits.columns(); output != end; ++output) {
          if (port.scale != 0) *output = port.scale * (*output + static_cast<float>(port.offset));
        }
      }
      rows = rows.subspan(taken.size());
    }
  }

  void write_cell(int32_t /*cell*/, std::span<const float> /*keys_and_values*/) override {
    throw internal_error("a .pte runs its first token itself");
  }

 private:
  std::unique_ptr<htp::Executor> executor_;
  std::vector<std::unique_ptr<Caller>> callers_;
};

bool share_a_cache(const Method& a, const Method& b) {
  const std::vector<ValueId> ours = output_ids(a.plan.graph), theirs = output_ids(b.plan.graph);
  if (ours.size() != theirs.size() || a.logits.shape.back() != b.logits.shape.back()) return false;
  for (size_t i = kFirstNew; i < ours.size(); ++i) {
    const Value& other = b.plan.graph.value(theirs[i]);
    Shape shape = a.plan.graph.shape(ours[i]);
    shape[cell_axis(shape, i - kFirstNew, ours.size() - kFirstNew)] = b.rows;
    if (shape != other.shape || a.plan.graph.value(ours[i]).dtype != other.dtype) return false;
  }
  return true;
}

}  // namespace

bool is_decoder(const PteModel& model) { return model.find(kDecode) != nullptr; }

PteLanguageModel::PteLanguageModel(const PteModel& model) : name_(model.name()), binaries_(model.binaries()) {
  model.check_runnable();
  if (!is_decoder(model)) throw unusual(name_, fmt::format("it has no method {}", kDecode));
  methods_.push_back(read_method(model, *model.find(kDecode)));
  // One that takes the whole context at once has no cache among its inputs, and decoding does its work.
  if (const pte::Method* prefill = model.find(kPrefill); prefill != nullptr && prefill->inputs.size() > kFirstCache) {
    methods_.push_back(read_method(model, *prefill));
  }
  if (!share_a_cache(methods_.front(), methods_.back())) throw unusual(name_, "its two methods differ in their sizes");
}

int32_t PteLanguageModel::context(const ModelOptions& options) const {
  const int32_t most = methods_.front().past + 1;
  if (options.context <= most) return options.context != 0 ? options.context : most;
  throw Error(fmt::format("{} holds a context of {} tokens, not {}", name_, most, options.context),
              "leave out --context, or export the model with a longer one");
}

Session PteLanguageModel::open(const ModelOptions& options, ThreadPool& threads) const {
  const int32_t cells = context(options);
  return {vocabulary(), std::make_unique<PteDecoder>(methods_, binaries_.open(options), threads), cells};
}

}  // namespace hexcast::interop
