#include "runtime/qnn_helper.h"

#include <fmt/format.h>

#include <cstdio>
#include <cstdlib>
#include <optional>

#include "backend/htp/lower/decoder/lower.h"
#include "backend/htp/lower/tensor/lower.h"
#include "backend/htp/qnn/qnn_compiler.h"
#include "base/error.h"
#include "base/json.h"
#include "base/platform.h"
#include "base/process.h"
#include "bundle/graph_file.h"

namespace hexcast {
namespace {

// Marks the helper's own messages among whatever QNN prints.
constexpr std::string_view kMark = "\x1e";
enum Argument : uint8_t { kGraphFolder, kQnnFolder, kBinary, kSettings, kArgumentCount };

void send(const Json& message) {
  fmt::print("{}{}\n", kMark, message.dump(-1, ' ', false, Json::error_handler_t::replace));
  std::fflush(stdout);
}

class Forwarder : public Reporter {
 public:
  explicit Forwarder(bool verbose) : verbose_(verbose) {}
  void detail(std::string_view text) override {
    if (verbose_) send({{"detail", text}});
  }
  [[nodiscard]] bool wants_detail() const override { return verbose_; }

 private:
  bool verbose_;
};

Json ports_json(const std::vector<Port>& ports) {
  Json list = Json::array();
  for (const Port& port : ports) list.push_back({port.role, port.shape});
  return list;
}

std::vector<Port> ports_from(const Json& list) {
  std::vector<Port> ports;
  for (const Json& port : list) ports.push_back({.role = port[0], .shape = port[1].get<Shape>()});
  return ports;
}

Json settings_of(const QnnJob& job, bool verbose) {
  Json graphs = Json::array();
  for (const CompiledGraph& graph : job.graphs) {
    graphs.push_back({graph.name, graph.tokens, graph.context, graph.shard, graph.shards, graph.variant, graph.size,
                      ports_json(graph.inputs), ports_json(graph.outputs), graph.verifies_drafts});
  }
  return {{"soc", job.soc->name},
          {"vtcm", job.vtcm_mb != 0 ? job.vtcm_mb : job.soc->vtcm_mb},
          {"share", job.share_weights},
          {"verbose", verbose},
          {"graphs", graphs}};
}

CompiledGraph graph_from(const Json& fields) {
  return {.name = fields[0],
          .tokens = fields[1],
          .context = fields[2],
          .shard = fields[3],
          .shards = fields[4],
          .variant = fields[5].get<VariantChoices>(),
          .inputs = ports_from(fields[7]),
          .outputs = ports_from(fields[8]),
          .size = fields[6],
          .verifies_drafts = fields[9]};
}

Component::Kind kind_of_component(const CompiledGraph& graph) {
  return graph.tokens != 0 ? Component::Kind::Decoder : Component::Kind::Network;
}

void serve(std::span<char* const> arguments) {
  const Json settings = Json::parse(read_file(arguments[kSettings]));
  Forwarder reporter(settings.at("verbose"));
  Soc soc = find_soc(settings.at("soc").get<std::string>());
  soc.vtcm_mb = settings.at("vtcm");
  const std::vector<Graph> graphs =
      read_graphs(arguments[kGraphFolder], kind_of_component(graph_from(settings.at("graphs").at(0))));
  send({{"step", "starting"}});
  htp::QnnCompiler compiler(htp::Device(htp::Qnn::open(arguments[kQnnFolder], reporter), soc), settings.at("share"),
                            [](std::string_view step) { send({{"step", step}}); });
  for (const Json& fields : settings.at("graphs")) {
    const CompiledGraph wanted = graph_from(fields);
    const CompiledGraph done = compiler.add(lower_for_qnn(graphs, soc, wanted));
    send({{"cycles", done.cycles.value_or(0)}, {"microseconds", done.microseconds.value_or(0)}});
  }
  if (const fs::path binary = arguments[kBinary]; !binary.empty()) compiler.save(binary);
  // Freeing a large context takes QNN seconds, and the end of the process does it at once.
  std::_Exit(0);
}

std::optional<uint64_t> estimate(uint64_t value) { return value > 0 ? std::optional(value) : std::nullopt; }

Error crash(const ProcessResult& result, std::string_view step) {
  if (result.was_killed_outright()) {
    return {fmt::format("QNN was killed while {}, most likely for lack of memory", step),
            "free some memory, or compile with more --shards"};
  }
  return {fmt::format("QNN crashed ({}) while {}", result.ending(), step),
          "run again with -v to see its log, or try another --qnn"};
}

// Inside libhexcast the running program is someone else's, and would not know the helper's command.
fs::path helper_program() {
  fs::path module = module_path();
  if (module == executable_path()) return module;
  const fs::path beside = module.parent_path();
  const fs::path bin = beside.parent_path() / "bin";
  for (const fs::path& folder : {beside, bin}) {
    for (const char* name : {"hexcast", "hexcast-run"}) {
      std::error_code unreadable;
      if (fs::path program = folder / program_file_name(name); fs::is_regular_file(program, unreadable)) return program;
    }
  }
  throw Error(
      fmt::format("QNN has to build this bundle's graphs again, which needs the program hexcast or hexcast-run, "
                  "and neither is in {} or {}",
                  utf8_of(beside), utf8_of(bin)),
      "compile the bundle with --no-share for the emulator, or put one of those programs there");
}

}  // namespace

htp::NpuGraph lower_for_qnn(std::span<const Graph> graphs, const Soc& soc, const CompiledGraph& wanted) {
  if (static_cast<size_t>(wanted.size) >= graphs.size())
    throw Error(fmt::format("the graph {} does not suit the model", wanted.name), "compile the model again");
  const auto lower = kind_of_component(wanted) == Component::Kind::Decoder ? htp::lower : htp::tensor::lower_part;
  return lower(graphs[wanted.size], soc, wanted);
}

std::vector<CompiledGraph> compile_with_qnn(const QnnJob& job, Reporter& reporter,
                                            const std::function<void(const CompiledGraph&)>& on_finished) {
  std::vector<CompiledGraph> done;
  std::string step = "loading";
  std::optional<Error> failure;
  // In a file, since a long list of ports would not fit an argument.
  const TemporaryFolder folder;
  const fs::path settings = folder.path() / "job.json";
  write_file(settings, settings_of(job, reporter.wants_detail()).dump());
  const std::vector<std::string> command{utf8_of(helper_program()), std::string(kQnnHelperCommand),
                                         utf8_of(job.graph_folder), utf8_of(job.qnn_folder),
                                         utf8_of(job.binary),       utf8_of(settings)};
  const ProcessResult result = run_process(command, [&](std::string_view line) {
    reporter.stop_if_asked();
    const size_t mark = std::min(line.find(kMark), line.size());
    if (mark > 0) reporter.detail(line.substr(0, mark));
    if (mark == line.size()) return;
    const Json message = Json::parse(line.substr(mark + kMark.size()), nullptr, false);
    if (message.contains("step")) step = message["step"];
    if (message.contains("detail")) reporter.detail(message["detail"].get<std::string>());
    if (message.contains("cause")) failure.emplace(message["cause"], message["remedy"]);
    if (!message.contains("cycles")) return;
    CompiledGraph& graph = done.emplace_back(job.graphs.at(done.size()));
    graph.cycles = estimate(message["cycles"]);
    graph.microseconds = estimate(message["microseconds"]);
    if (on_finished) on_finished(graph);
  });
  reporter.stop_if_asked();
  if (failure) throw Error(*failure);
  if (result.exit_code != 0 || done.size() != job.graphs.size()) throw crash(result, step);
  return done;
}

int run_qnn_helper(std::span<char* const> arguments) {
  die_with_parent();
  if (arguments.size() != kArgumentCount) return 2;
  try {
    serve(arguments);
  } catch (const Error& error) {
    send({{"cause", error.cause()}, {"remedy", error.remedy()}});
  } catch (const std::exception& error) {
    send({{"cause", fmt::format("compiling for the NPU failed: {}", error.what())},
          {"remedy", "free some memory, or compile with more --shards"}});
  }
  return 1;
}

}  // namespace hexcast
