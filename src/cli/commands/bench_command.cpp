#include <fmt/format.h>

#include <algorithm>
#include <chrono>

#include "backend/cpu/decoder/cpu_decoder.h"
#include "base/error.h"
#include "base/json.h"
#include "cli/commands.h"
#include "cli/commands/chip_report.h"
#include "cli/commands/profile_report.h"
#include "cli/open_network.h"
#include "cli/terminal.h"
#include "runtime/decoder/sampler.h"
#include "runtime/device_choice.h"
#include "runtime/nearest_estimates.h"

namespace hexcast::cli {
namespace {

constexpr size_t kDefaultPrompt = 512, kDefaultNewTokens = 128;
constexpr int kDefaultRepetitions = 3;

// By the clock, or where nothing really runs by QNN's estimates.
class Stopwatch {
 public:
  Stopwatch(const Model& model, bool estimated) : model_(model), estimated_(estimated) {}

  struct Reading {
    double seconds;
    uint64_t cycles;
    double host_seconds;  // by the clock
    double estimated_seconds;
  };
  template <class Work>
  Reading measure(const Work& work) const {
    const Usage before = model_.usage();
    const auto start = std::chrono::steady_clock::now();
    work();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    const double estimate = static_cast<double>(model_.usage().microseconds - before.microseconds) / 1e6;
    return {estimated_ ? estimate : taken.count(), model_.usage().cycles - before.cycles, taken.count(), estimate};
  }

 private:
  const Model& model_;
  bool estimated_;
};

Stopwatch::Reading median(std::vector<Stopwatch::Reading> readings) {
  std::ranges::sort(readings, {}, &Stopwatch::Reading::host_seconds);
  return readings[readings.size() / 2];
}

void require_estimates(const Model& model) {
  if (model.target()->graphs.front().cycles || borrows_estimates(*model.target())) return;
  throw Error("there is no Hexagon here to time, and a bundle that was compiled on a Snapdragon has no estimates",
              "add its chip again on this machine, with hexcast compile BUNDLE --soc SOC");
}

}  // namespace

OrderedJson time_model(BenchOptions options, const Environment& environment) {
  options.model.borrows_estimates = true;
  htp::Profile profile;
  if (options.profile) options.model.npu.profile = &profile;
  if (takes_tensors(options.bundle)) {
    if (options.prompt_tokens + options.new_tokens + options.depth == 0) return bench_tensors(options, environment);
    throw UsageError(fmt::format("-p, -n and -d count tokens, and {} takes tensors", options.bundle.string()),
                     "use --shape, --warmup and --iterations");
  }
  const Bundle bundle = open_bundle(options.bundle);
  if (options.network.given()) {
    throw UsageError(fmt::format("{} is a language model, which has no --shape, --method, --warmup or --iterations",
                                 options.bundle.string()),
                     "use -p, -n and -r");
  }
  const size_t context = context_of(bundle, options.model);
  const size_t prompt = options.prompt_tokens != 0 ? options.prompt_tokens : std::min(kDefaultPrompt, context);
  const size_t asked = options.new_tokens != 0 ? options.new_tokens : std::min(kDefaultNewTokens, context);
  check_fits("the prompt", prompt, context);
  check_fits(options.depth != 0 ? "with --depth, the answer" : "the answer", options.depth + asked, context);
  // The token at position 0 is not timed, since it is looked up.
  const size_t depth = std::max<size_t>(options.depth, 1);
  const size_t generated = std::min(asked, context - depth);
  if (options.model.device == Device::Hybrid && local_soc() == nullptr) {
    throw Error("there is no Hexagon here to time hybrid on",
                "use --device htp for QNN's estimate of the prefill, and --device cpu for the decode");
  }

  const bool estimated = options.model.device == Device::Htp && local_soc() == nullptr;
  options.model.estimate_only = estimated;
  Model model(bundle, options.model, environment.threads, environment.reporter);
  if (estimated) require_estimates(model);
  Session& session = model.session();
  const Tokens tokens = timing_text(session, std::max(prompt, depth + generated));

  const int repetitions = options.repetitions.value_or(kDefaultRepetitions);
  Sampler sampler(resolve_sampling({}, bundle.contents().sampling, 1));
  const Stopwatch stopwatch(model, estimated);
  std::vector<Stopwatch::Reading> prefills;
  std::vector<Stopwatch::Reading> decodes;
  {
    Progress progress(environment.reporter, "Timing", 2 * repetitions);
    session.feed({std::span(tokens).first(std::min<size_t>(prompt, bundle.component().prefill))});  // warms up
    for (int i = 0; i < repetitions; ++i) {
      session.truncate(0);
      prefills.push_back(stopwatch.measure([&] { session.feed({std::span(tokens).first(prompt)}); }));
      progress.advance();
      session.catch_up(std::span(tokens).first(depth), 0);
      decodes.push_back(stopwatch.measure([&] {
        for (size_t position = depth; position < depth + generated; ++position) {
          const std::span<const float> logits = session.feed({std::span(&tokens[position], 1)});
          if (estimated) sampler.sample(logits);
        }
      }));
      progress.advance();
    }
  }

  const Stopwatch::Reading prefill = median(prefills);
  const Stopwatch::Reading decode = median(decodes);
  const double prefill_speed = static_cast<double>(prompt) / prefill.seconds;
  const double decode_speed = static_cast<double>(generated) / decode.seconds;
  OrderedJson result{{"prefill_tps", prefill_speed},
                     {"decode_tps", decode_speed},
                     {"prompt_tokens", prompt},
                     {"new_tokens", generated},
                     {"device", name_of(model.device())},
                     {"threads", environment.threads.threads()},
                     {"estimated", estimated},
                     {"depth", options.depth}};
  if (const Footprint held = model.footprint(); held.weights > 0) {
    result.update({{"kernels", cpu::kernel_name()}, {"weight_bytes", held.weights}, {"cache_bytes", held.cache}});
  }
  const bool is_borrowed = estimated && borrows_estimates(*model.target());
  if (estimated) {
    result.update({{"soc", model.target()->soc},
                   {"estimated_for", is_borrowed ? model.target()->variants_from : model.target()->soc},
                   {"prefill_cycles", prefill.cycles},
                   {"decode_cycles_per_token", decode.cycles / generated}});
  }
  // Borrowed estimates are compiled while the clock runs.
  if (estimated && !is_borrowed) {
    result.update({{"prefill_host_share", prefill.host_seconds / prefill.seconds},
                   {"decode_host_share", decode.host_seconds / decode.seconds}});
  }
  if (!estimated && model.device() == Device::Htp && prefill.cycles > 0)
    result.update({{"estimated_prefill_tps", static_cast<double>(prompt) / prefill.estimated_seconds},
                   {"estimated_decode_tps", static_cast<double>(generated) / decode.estimated_seconds}});
  report_recomputed(model, result, environment.reporter);
  report_profile(options.model, model.emulated(), result, environment.reporter);
  if (environment.json) return result;
  print(estimated
            ? fmt::format("QNN's estimate for the {}{}, without the host's share; nothing was timed\n",
                          is_borrowed ? model.target()->variants_from + ", the nearest chip that has one to the " : "",
                          model.target()->soc)
            : fmt::format("{} with {} threads, median of {}\n", name_of(model.device()), environment.threads.threads(),
                          repetitions));
  print(fmt::format("prefill {:5} tokens {:10.1f} tokens/s\ndecode  {:5} tokens {:10.1f} tokens/s\n", prompt,
                    prefill_speed, generated, decode_speed));
  return result;
}

void bench_command(const BenchOptions& options, const Environment& environment) {
  if (options.bundle.empty()) throw UsageError("MODEL is required", "see hexcast bench --help");
  const OrderedJson result =
      options.report.empty() ? time_model(options, environment) : write_chip_report(options, environment);
  if (environment.json) print_json(result);
}

}  // namespace hexcast::cli
