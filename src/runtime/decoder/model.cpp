#include "runtime/decoder/model.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "backend/cpu/decoder/cpu_decoder.h"
#include "backend/cpu/decoder/history_cache.h"
#include "backend/cpu/decoder/kv_cache.h"
#include "backend/htp/lower/decoder/lower.h"
#include "backend/htp/run/call_plan.h"
#include "backend/htp/run/hybrid_decoder.h"
#include "backend/htp/run/simulator.h"
#include "base/error.h"
#include "base/machine.h"
#include "bundle/layout.h"
#include "graph/layers.h"
#include "runtime/decoder/stored_sinks.h"
#include "runtime/device_choice.h"
#include "runtime/tensor/bundled_network.h"

namespace hexcast {
namespace {

Device npu_or_hybrid(const Bundle& bundle, ModelOptions options, ThreadPool& threads, Reporter& reporter) {
  if (!bundle.has_cpu_weights()) return Device::Htp;
  const std::string key = choice_key(bundle.manifest(), choose_target(bundle, options), threads.threads());
  options.npu.profile = nullptr;
  options.prompt_cache.clear();
  const auto seconds_per_token = [&](Device device) {
    options.device = device;
    return time_decoding(Model(bundle, options, threads, reporter).session());
  };
  return faster_device(cache_folder() / "hexcast/devices" / key, seconds_per_token, reporter);
}

}  // namespace

int32_t context_of(const Bundle& bundle, const ModelOptions& options) {
  const int32_t most = bundle.component().context;
  if (options.context <= most) return options.context != 0 ? options.context : most;
  throw Error(fmt::format("{} holds a context of {} tokens, not {}", bundle.folder().string(), most, options.context),
              fmt::format("compile the model with --context {}", options.context));
}

Model::Model(Bundle bundle, const ModelOptions& options, ThreadPool& threads, Reporter& reporter)
    : bundle_(std::move(bundle)),
      options_(options),
      threads_(threads),
      reporter_(reporter),
      cells_(context_of(bundle_, options)),
      attention_sinks_(stored_sinks(bundle_, threads)) {
  const Graph& graph = bundle_.graph();
  const Session::Spare go_on_with_cpu = [this, &threads, &reporter](const Error& cause) {
    give_up_npu(bundle_, cause, reporter);
    return open_cpu(threads);
  };
  const auto [first, tries_npu] = first_device(bundle_, options, reporter);
  std::unique_ptr<Decoder> decoder;
  try {
    device_ = tries_npu ? npu_or_hybrid(bundle_, options, threads, reporter) : first;
    decoder = open(options, threads, reporter);
  } catch (const Error& error) {
    if (!tries_npu) throw;
    decoder = go_on_with_cpu(error);
  }
  session_.emplace(graph, std::move(decoder), cells_, attention_sinks_);
  session_->check_files_with([this] { bundle_.check_unchanged(); });
  if (tries_npu && device_ != Device::Cpu) session_->fall_back_to(go_on_with_cpu);
  if (!options.prompt_cache.empty()) prompt_cache_.emplace(options.prompt_cache, origin(), graph, *session_, reporter);
}

PromptCache::Origin Model::origin() const {
  return {bundle_.digest(),
          fmt::format("{} {} {}", name_of(device_), target_ != nullptr ? target_->soc : "", cpu::kernel_name())};
}

// Steps are counted from the end, and the first is never a short call, so that a device makes the very calls that it
// would for the whole prompt.
size_t Model::read_prompt(std::span<const int32_t> prompt, Reporter& reporter) {
  // The last token runs again in any case, for its logits.
  const auto shared = std::ranges::mismatch(prompt, session_->tokens()).in1 - prompt.begin();
  const size_t cached = session_->truncate(std::min<size_t>(shared, prompt.size() - 1));
  const size_t step = prompt_step();
  size_t end = cached + (prompt.size() - cached) % step;
  if (end <= std::max<size_t>(cached, 1) + htp::kShortCall) end += step;
  for (; end < prompt.size(); end += step) {
    reporter.stop_if_asked();
    session_->catch_up(prompt.first(session_->whole_length(prompt, end)), 0);
  }
  reporter.stop_if_asked();
  return cached;
}

std::unique_ptr<Decoder> Model::open(const ModelOptions& options, ThreadPool& threads, Reporter& reporter) {
  if (device_ == Device::Cpu) {
    widen_cache(options.contexts);
    return open_cpu(threads);
  }
  check_memory();
  std::unique_ptr<htp::NpuDecoder> npu = open_npu_decoder(options, threads, reporter);
  if (device_ != Device::Hybrid) return npu;
  return htp::make_hybrid_decoder(bundle_.graph(), std::move(npu), cells_, threads, options.decode_from);
}

std::unique_ptr<Decoder> Model::open_cpu(ThreadPool& threads) {
  device_ = Device::Cpu;
  target_ = nullptr;
  check_memory();
  return cpu::make_decoder(bundle_.graph(), threads, {.arithmetic = cpu::Arithmetic::Quick, .cells = cells_});
}

PictureEncoder& Model::pictures() {
  if (pictures_) return *pictures_;
  std::unique_ptr<ImageProcessor> processor = open_image_processor(bundle_);
  ModelOptions options = options_;
  if (options.device == Device::Hybrid) options.device = Device::Htp;
  if (device_ == Device::Cpu) options.device = Device::Cpu;
  return pictures_.emplace(std::move(processor), open_network(bundle_.open_component(1), options, threads_, reporter_),
                           bundle_.graph(), *session_, threads_);
}

Footprint Model::footprint() const {
  const Layers parts(bundle_.graph());
  const int64_t weights = cpu::matrix_bytes(bundle_.graph());
  if (device_ == Device::Cpu) return {weights, cpu::cache_bytes(parts, cells_)};
  // The NPU's graphs fix the size of its cache.
  const int32_t context = bundle_.component().context;
  return {device_ == Device::Hybrid ? weights : 0, parts.kv_size() * context + cpu::history_bytes(parts, context)};
}

void Model::widen_cache(int32_t contexts) {
  const auto [weights, cache] = footprint();
  const int64_t fitting = std::min<int64_t>((memory_limit() - weights) / 4 / cache, INT32_MAX / 2 / cells_);
  cells_ *= static_cast<int32_t>(std::clamp<int64_t>(fitting, 1, contexts));
}

// Pages are claimed as they are touched, so without this the system would end the process in mid-answer.
void Model::check_memory() const {
  const bool on_cpu = device_ == Device::Cpu;
  const int32_t held = on_cpu ? cells_ : bundle_.component().context;
  const auto [weights, cache] = footprint();
  const int64_t limit = memory_limit();
  // Buffers and the tokenizer; a suggestion leaves more.
  constexpr int64_t kOverhead = 30'000'000, kSpare = 200'000'000;
  const int64_t needed = weights + cache + kOverhead;
  if (needed <= limit) return;
  const int64_t fitting = (limit - weights - kSpare) / (cache / held);
  const int64_t suggested = fitting > 0 ? static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(fitting))) : 0;
  throw Error(
      fmt::format("a context of {} tokens needs {} MB, of which {} MB are weights, but this process may use {} MB",
                  held, needed / 1'000'000, weights / 1'000'000, limit / 1'000'000),
      suggested == 0 ? "use a smaller model, or --quant 16a4w"
                     : fmt::format("{} --context {}", on_cpu ? "give" : "compile the model with", suggested));
}

size_t Model::prompt_step() const {
  constexpr size_t kOnCpu = 132, kLeast = 32;  // 132 rows fill one pass over the weights
  if (device_ == Device::Cpu) return kOnCpu;
  const auto call = static_cast<size_t>(std::ranges::max(target_->graphs, {}, &CompiledGraph::tokens).tokens);
  return (kLeast + call - 1) / call * call;
}

DraftCost Model::draft_cost() const {
  // On the CPU a further row costs a sixth to two fifths of a pass over the weights. Only a chain keeps each token's
  // place in its page, and so the very logits.
  constexpr float kCpuRow = 0.25F;
  if (target_ == nullptr || device_ == Device::Hybrid) return DraftCost::linear(htp::kShortCall - 1, kCpuRow);
  // A graph finds a token's history in the rows above it.
  const Layers parts(bundle_.graph());
  DraftCost cost{.takes_trees = std::ranges::all_of(parts.mixers, &Mixer::attends)};
  const htp::CallPlan plan(target_->graphs, parts);
  for (int32_t rows = 2; cost.most() < Draft::kMost && std::isfinite(plan.short_call_cost(rows)); ++rows)
    cost.by_drafts.push_back(static_cast<float>(plan.short_call_cost(rows) / plan.short_call_cost(1)));
  return cost;
}

SuccessorTable Model::successors() const {
  SuccessorTable table;
  if (bundle_.has(bundle_file::kSuccessors))
    table.learn(read_safetensors(bundle_.file(bundle_file::kSuccessors)), session_->vocabulary());
  return table;
}

htp::Recompute Model::on_overflow(ThreadPool& threads, Reporter& reporter) {
  return [this, &reporter, on_cpu = htp::recompute_on_cpu(attention_sinks_.graph(), threads)](
             htp::NpuDecoder& npu, std::span<const Row> rows, const CellPool& pool, std::span<float> outputs) {
    try {
      bundle_.require_cpu_weights(
          fmt::format("the token at position {} overflows the NPU's 16 bits, so it", rows.front().position));
    } catch (const Error& refusal) {
      throw RowError(refusal, rows.front());
    }
    reporter.detail(
        fmt::format("position {} overflows on the NPU: {} rows go to the CPU", rows.front().position, rows.size()));
    on_cpu(npu, rows, pool, outputs);
    usage_.recomputed_tokens += rows.size();
  };
}

std::unique_ptr<htp::NpuDecoder> Model::open_npu_decoder(const ModelOptions& options, ThreadPool& threads,
                                                         Reporter& reporter) {
  auto [target, executor, emulated, runs_stored_binaries, estimator] = open_npu(bundle_, options, reporter);
  target_ = target;
  emulated_ = emulated;
  const Soc& soc = find_soc(target_->soc);
  const Graph& graph = bundle_.graph();
  if (device_ == Device::Sim) executor = htp::make_simulator(graph, soc, threads);
  std::vector<CompiledGraph> graphs =
      executor && !runs_stored_binaries ? described_afresh(graph, soc, target_->graphs) : target_->graphs;
  htp::Recompute recompute = executor ? on_overflow(threads, reporter) : nullptr;
  return htp::make_decoder(graph, std::move(graphs), bundle_.component().context,
                           metered(std::move(executor), usage_, std::move(estimator)), std::move(recompute));
}

}  // namespace hexcast
