#include "cli/commands/chip_report.h"

#include <fmt/format.h>

#include "backend/cpu/decoder/cpu_decoder.h"
#include "backend/htp/npu_error.h"
#include "base/json.h"
#include "base/machine.h"
#include "base/platform.h"
#include "bundle/result_writer.h"
#include "runtime/decoder/evaluate.h"
#include "runtime/tensor/bundled_network.h"
#include "runtime/tensor/signal_to_noise.h"
#include "text/tokenizer/tokenizer.h"

namespace hexcast::cli {
namespace {

constexpr std::string_view kReportText =
    "The library opens at nine and closes at five. On Saturdays it has a reading hour for children, and in winter the "
    "large room upstairs is used for talks about the history of the town. Books may be kept for three weeks.";

OrderedJson report_head(const Bundle& bundle, const ModelOptions& device) {
  const ChipFacts chip = local_chip();
  const Target& target = choose_target(bundle, device);
  constexpr std::array kSystems{"Linux", "Android", "Windows"};
  return {{"chip",
           {{"soc", target.soc}, {"arch", target.arch}, {"reports", chip.text()}, {"memory_gb", memory_limit() >> 30}}},
          {"versions",
           {{"hexcast", HEXCAST_VERSION},
            {"system", kSystems.at(static_cast<size_t>(kHostSystem))},
            {"cpu_kernels", cpu::kernel_name()},
            {"bundle_qnn", target.qnn_build}}},
          {"model",
           {{"family", bundle.manifest().family},
            {"parameters", bundle.manifest().parameters},
            {"quant", bundle.component().recipe.name},
            {"context", bundle.component().context}}}};
}

// Both give the NPU's error against the CPU, and whether it computes the same after a reload.
std::pair<OrderedJson, bool> check_decoder(const Bundle& bundle, const ModelOptions& device,
                                           const Environment& environment) {
  Model npu(bundle, device, environment.threads, environment.reporter);
  Tokens text = Tokenizer(bundle.text().tokenizer_json, "the tokenizer").encode(kReportText);
  text.resize(std::min(text.size(), npu.context()));
  text[0] = npu.session().usual_sink_token().value_or(text[0]);
  const auto last_logits = [&] {
    npu.session().clear();
    const std::span<const float> logits = npu.session().feed({text});
    return std::vector(logits.begin(), logits.end());
  };
  OrderedJson error;
  if (bundle.has_cpu_weights()) {
    Model cpu(bundle, {.device = Device::Cpu, .context = static_cast<int32_t>(std::max<size_t>(text.size(), 4))},
              environment.threads, environment.reporter);
    const Evaluation found = evaluate(
        {npu.session(), text}, Reading{cpu.session(), text}, text.size(), [](std::span<const float> /*logits*/) {},
        environment.reporter);
    error = {{"kl", found.kl.value_or(0)},
             {"top1", found.top1.value_or(0)},
             {"tokens", text.size()},
             {"recomputed_tokens", npu.usage().recomputed_tokens}};
  }
  const std::vector<float> before = last_logits();
  device.npu.health->wants_reload = true;
  return {error, last_logits() == before};
}

std::pair<OrderedJson, bool> check_network(const Bundle& bundle, const ModelOptions& device,
                                           const Environment& environment) {
  const std::unique_ptr<Network> npu = open_network(bundle, device, environment.threads, environment.reporter);
  const std::vector<Tensor> inputs = npu->generate_inputs(0, 1);
  const auto outputs_of = [&](Network& network) {
    std::vector<std::vector<float>> all;
    for (const Tensor& output : network.run(0, inputs)) all.push_back(output.to_floats());
    return all;
  };
  const std::vector<std::vector<float>> found = outputs_of(*npu);
  OrderedJson error;
  if (bundle.has_cpu_weights()) {
    const auto expected =
        outputs_of(*open_network(bundle, {.device = Device::Cpu}, environment.threads, environment.reporter));
    for (size_t i = 0; i < found.size(); ++i) error["snr_db"].push_back(signal_to_noise(expected[i], found[i]));
  }
  device.npu.health->wants_reload = true;
  return {error, outputs_of(*npu) == found};
}

void copy_figures(const OrderedJson& timed, OrderedJson& report) {
  for (const char* key :
       {"prefill_tps", "decode_tps", "prompt_tokens", "new_tokens", "depth", "median_ms", "threads", "device"}) {
    if (timed.contains(key)) report["measured"][key] = timed[key];
  }
  for (const std::string key : {"prefill_tps", "decode_tps", "ms"}) {
    if (!timed.contains("estimated_" + key)) continue;
    report["estimate"]["soc"] = report["chip"]["soc"];
    report["estimate"][key] = timed["estimated_" + key];
  }
}

}  // namespace

OrderedJson write_chip_report(BenchOptions options, const Environment& environment) {
  if (local_soc() == nullptr)
    throw Error("--report is about a real chip, and there is no Hexagon here", "name a device with -s or --ssh");
  if (options.model.device == Device::Cpu || options.model.device == Device::Sim)
    throw UsageError("--report is about the NPU", "leave out --device");
  if (options.model.device == Device::Auto) options.model.device = Device::Htp;
  const Bundle bundle = open_bundle(options.bundle);
  ResultFile file(options.report, {"bench", {options.bundle}, options.overwrite});
  htp::NpuHealth health;
  options.model.npu.health = &health;
  OrderedJson report = report_head(bundle, options.model), timed = OrderedJson::object();
  for (const char* key : {"measured", "estimate", "error", "shared_memory", "reload_works", "failure"})
    report[key] = nullptr;
  // A failure is worth reporting too, but its words may name a path.
  const char* step = "timing";
  try {
    report["versions"]["qnn"] = htp::Qnn::open(options.model.qnn, environment.reporter).build();
    timed = time_model(options, environment);
    copy_figures(timed, report);
    report["shared_memory"] = health.shares_memory;
    step = "checking";
    options.model.device = Device::Htp;
    const auto [error, reloads] =
        (bundle.component().is_decoder() ? check_decoder : check_network)(bundle, options.model, environment);
    report["error"] = error;
    report["reload_works"] = reloads;
  } catch (const htp::NpuError& error) {
    report["failure"] = {{"while", step}, {"qnn_error", error.code()}};
    timed["failure"] = report["failure"];
    environment.reporter.notice(
        fmt::format("the NPU failed, as the report says: {} ({})", error.cause(), error.remedy()));
  }
  report["restarts"] = health.restarts;
  write_file(file.path(), report.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
  file.commit();
  return timed;
}

}  // namespace hexcast::cli
