#include <fmt/format.h>

#include "report/charts.h"
#include "report/sections.h"

namespace hexcast::report {
namespace {

std::string decibels_text(double decibels) { return fmt::format("{:.1f}", decibels); }

Html figures_of(const LineChart& chart, const std::string& first_heading) {
  Cells headings{first_heading};
  for (const Series& series : chart.series) headings.push_back(series.key.name);
  std::vector<Cells> rows;
  for (size_t point = 0; point < chart.names.size(); ++point) {
    Cells& row = rows.emplace_back(Cells{chart.names[point]});
    for (const Series& series : chart.series) {
      row.push_back(point < series.values.size() ? decibels_text(series.values[point]) : "");
    }
  }
  return folded("The figures", table(headings, rows));
}

Html accuracy_table(const Component& component) {
  std::vector<Cells> rows;
  const auto add = [&](const std::string& device, const Accuracy& accuracy) {
    rows.push_back({device, fmt::format("{:.4f}", accuracy.kl), fmt::format("{:.1f}%", 100 * accuracy.top1)});
  };
  add("CPU", component.cpu.accuracy);
  for (const Target& target : component.targets) add(target.soc + ", simulated", target.npu.accuracy);
  return paragraph(fmt::format("Against the float model, on {}.", counted(component.cpu.accuracy.tokens, "token"))) +
         table({"Device", "KL", "Same next token"}, rows);
}

LineChart layer_chart(const Component& component, const std::string& title, double LayerError::* measure) {
  LineChart chart{.title = title, .unit = "dB", .across = "layer"};
  size_t colour = 0;
  const auto add = [&](const std::string& name, const std::vector<LayerError>& errors) {
    Series series{{name, colour++}};
    for (const LayerError& error : errors) series.values.push_back(error.*measure);
    while (chart.names.size() < errors.size()) chart.names.push_back(fmt::format("layer {}", chart.names.size()));
    if (!errors.empty()) chart.series.push_back(std::move(series));
  };
  add("Rounded weights", component.cpu.layer_errors);
  for (const Target& target : component.targets) add(target.soc + "'s arithmetic", target.npu.layer_errors);
  return chart;
}

Html language_errors(const Component& component) {
  if (!component.is_calibrated())
    return paragraph("Not measured: the weights were only rounded to 8 bits, for the CPU.");
  Html html = accuracy_table(component);
  const LineChart added = layer_chart(component, "The error that each layer adds", &LayerError::added_db);
  if (!added.series.empty()) {
    const LineChart so_far = layer_chart(component, "All error so far", &LayerError::stream_db);
    html += paragraph(
        "The plots give the residual stream's signal-to-noise ratio, so lower is worse. The weights are held against "
        "the float model. A chip's arithmetic is simulated, and its error comes on top of theirs.");
    html += draw(added) + figures_of(added, "Layer") + draw(so_far) + figures_of(so_far, "Layer");
  }
  if (added.series.size() <= component.targets.size()) {
    html += advice("An earlier hexcast did not record the error of each layer. Compile the model again, or measure it:",
                   "hexcast eval BUNDLE --text FILE --layers --reference CHECKPOINT");
  }
  return html;
}

Html output_table(const Component& component) {
  std::vector<Cells> rows;
  const auto add = [&](const std::string& device, const std::vector<OutputError>& errors) {
    for (const auto& [output, snr] : errors) rows.push_back({output, device, decibels_text(snr)});
  };
  add("CPU", component.cpu.errors);
  for (const Target& target : component.targets) {
    add(target.soc + (target.measured_on == "sim" ? ", simulated" : ", " + target.measured_on), target.npu.errors);
  }
  return paragraph(fmt::format("The signal-to-noise ratio against the float model, on {} inputs. Lower is worse.",
                               component.measured_with)) +
         table({"Output", "Device", "dB"}, rows);
}

Html network_errors(const Component& component) {
  if (component.inner_errors.empty()) {
    return output_table(component) +
           advice(
               "The bundle does not record the error of each layer. If an earlier hexcast made it, compile it again:",
               "hexcast compile MODEL.onnx");
  }
  LineChart chart{.title = "What reaches each layer and output", .unit = "dB", .across = "layers, in order"};
  Series series{{"dB", 0}};
  for (const auto& [name, snr] : component.inner_errors) {
    chart.names.push_back(fmt::format("{}: {}", chart.names.size(), name));
    series.values.push_back(snr);
  }
  chart.series.push_back(std::move(series));
  return output_table(component) + draw(chart) +
         paragraph(
             "For one input, with every value rounded as an NPU holds it. The approximations inside the NPU's "
             "ops are left out.") +
         figures_of(chart, "Layer");
}

}  // namespace

Html error_section(const Bundle& bundle) {
  return bundle.component().is_decoder() ? language_errors(bundle.component()) : network_errors(bundle.component());
}

}  // namespace hexcast::report
