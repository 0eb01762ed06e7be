#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <random>
#include <set>

#include "audio/audio_file.h"
#include "base/file_system.h"
#include "base/json.h"
#include "base/shell.h"
#include "cli/commands/serve_command.h"
#include "cli/host/bundle_cache.h"
#include "cli/host/connect.h"
#include "cli/program.h"
#include "cli/tensor_inputs.h"
#include "cli/terminal.h"
#include "deploy/deploy.h"
#include "deploy/job.h"
#include "deploy/survey.h"
#include "doctor/doctor.h"
#include "formats/file_kind.h"
#include "formats/npy.h"
#include "models/model_place.h"

namespace hexcast::cli {
namespace {

// These are used up on this machine, or are given again with the device's paths.
constexpr auto kStayHere =
    std::to_array<std::string_view>({"--serial", "--ssh", "--runner", "--qnn", "MODEL", "--model_path", "--op-package",
                                     "--draft", "--output", "--overwrite", "--prompt", "AUDIO", "--audio", "--file",
                                     "--schema", "--report", "--port", "--api-key", "--api-key-file"});
constexpr auto kListOptions = std::to_array<std::string_view>({"--input-list", "--input_list_path", "--input_list"});

std::string as_in_json(const std::string& text) {
  const std::string quoted = Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
  return quoted.substr(1, quoted.size() - 2);
}

// The user's command, for hexcast-run on the device. Its input files are checked before anything is sent.
class RemoteCommand {
 public:
  RemoteCommand(const std::string& name, const Remote& remote, const Environment& environment)
      : environment_(environment),
        runner_(remote.runner),
        link_(connect_to(remote, environment.reporter)),
        job_(*link_),
        words_{name} {
    for (const auto& [option, value] : remote.given) {
      if (std::ranges::count(kStayHere, option) != 0) continue;
      words_.push_back(option);
      if (value) words_.push_back(value_on_device(option, *value));
    }
  }

  void add_output(const RunOptions& run) {
    words_.insert(words_.end(),
                  {"--output", job_.add_output_folder(open_output_folder(run, gather_inputs(run.tensors)))});
  }

  void add_words(std::initializer_list<std::string> words) { words_.insert(words_.end(), words); }

  // It comes back as report.json in `folder`.
  void add_report(const fs::path& folder) {
    add_words({"--report",
               job_.add_output_folder(std::make_unique<ResultWriter>(folder, WriteRules{"bench"})) + "/report.json"});
  }

  // A document may be too long for an argument.
  void add_prompt(const std::string& prompt, bool as_typed) {
    if (!as_typed) job_.set_standard_input(prompt);
    words_.insert(words_.end(), {"--prompt", as_typed ? prompt : "-"});
  }

  // A static hexcast-run has no decoders, so it gets the samples.
  void add_recording(const fs::path& file) {
    const TemporaryFolder folder;
    const std::unique_ptr<Recording> recording = open_recording(file);
    OutputFile samples(folder.path() / "samples.npy");
    const auto header = [](size_t count) { return npy_header(DType::F32, {static_cast<int64_t>(count)}); };
    // A header is padded to the same length whatever the count.
    samples.append(std::as_bytes(std::span<const char>(header(0))));
    size_t count = 0;
    std::vector<float> piece;
    for (bool goes_on = true; goes_on; piece.clear()) {
      environment_.reporter.stop_if_asked();
      goes_on = recording->read(Recording::kRate, piece);
      samples.append(std::as_bytes(std::span(piece)));
      count += piece.size();
    }
    samples.write_at(0, std::as_bytes(std::span<const char>(header(count))));
    samples.close();
    words_.insert(words_.end(), {"--audio", job_.add_input(folder.path() / "samples.npy")});
  }

  void add_draft(const fs::path& draft, const ModelOptions& device) {
    const deploy::Prepared there = deploy::prepare_run(*link_, needs(draft, device.soc, device.qnn), Device::Auto);
    words_.insert(words_.end(), {"--draft", there.bundle});
  }

  // Returns the model as it is on this machine. Without `flag` it is an argument.
  fs::path add_model(const fs::path& given, const ModelOptions& device, const std::string& flag = "--model_path") {
    fs::path model = compiled_for_device(given, device);
    const FileKind kind = kind_of(model);
    const bool is_foreign = kind == FileKind::Pte || kind == FileKind::ContextBinary;
    if (std::error_code missing; !is_foreign && fs::is_regular_file(model, missing)) {
      throw Error(fmt::format("{} is not compiled, and a device has no importers", model.string()),
                  fmt::format("make a bundle with: hexcast compile {} --soc SOC", shell_word(model.string())));
    }
    deploy::Options options = needs(is_foreign ? fs::path() : model, device.soc, device.qnn);
    if (model != given) options.name = model_name(given.string());
    options.op_packages = device.npu.op_packages;
    const deploy::Prepared there = deploy::prepare_run(*link_, options, device.device);
    if (!flag.empty()) words_.push_back(flag);
    words_.push_back(is_foreign ? job_.add_input(model) : there.bundle);
    if (device.soc.empty() && device.device != Device::Cpu && !there.unreported_soc.empty() &&
        std::ranges::count(words_, "--soc") == 0) {
      add_words({"--soc", there.unreported_soc});
    }
    // The CPU would only remark on those that came with the deployment.
    if (device.device == Device::Cpu && options.op_packages.empty()) return model;
    for (const std::string& package : there.op_packages) {
      if (std::ranges::count(words_, package) == 0) add_words({"--op-package", package});
    }
    return model;
  }

  void add_qnn_to_examine(const DoctorOptions& options) {
    doctor::Report repeated_there;
    const bool has_npu = !options.soc.empty() && doctor::soc_to_check(options.soc, repeated_there) != nullptr;
    deploy::prepare_doctor(*link_, needs({}, has_npu ? options.soc : "", options.qnn));
  }

  [[nodiscard]] bool is_on_phone() const { return deploy::survey_device(*link_, "").platform.is_android; }

  // `on_ready` gets the server's one line of JSON.
  void serve(int local_port, const std::string& key, const std::function<void(const OrderedJson&)>& on_ready) {
    // Below the ports that Linux gives out by itself.
    const auto remote_port = static_cast<int>(20000 + std::random_device()() % 12000);
    add_words({"--port", std::to_string(remote_port)});
    if (!environment_.json) add_words({"--json"});
    link_->forward(local_port, remote_port);
    job_.run_while_connected("HEXCAST_API_KEY", key);
    std::string line;
    run([&](std::string_view bytes) {
      for (const char letter : bytes) {
        if (letter != '\n') line += letter;
        if (letter == '\n' && !line.empty())
          on_ready(parse_ordered_json(std::exchange(line, {}), "the server's address"));
      }
    });
  }

  void run(const deploy::Link::Sink& on_output = {}) {
    // What names files is printed once they are here.
    std::string held;
    const int status = job_.run(words_, [&](std::string_view bytes) {
      if (on_output) return on_output(bytes);
      if (!job_.has_files()) return print(bytes);
      held += bytes;
    });
    print(job_.with_local_paths(held,
                                [&](const std::string& path) { return environment_.json ? as_in_json(path) : path; }));
    constexpr int kHighestOwnStatus = 2;
    if (status > kHighestOwnStatus) {
      throw Error(
          fmt::format("hexcast-run ended with status {} on {}", status, link_->name()),
          "137 means that the device ran out of memory, so try a smaller --context; otherwise run doctor there");
    }
    if (status != 0) throw RemoteFailure(status);
  }

 private:
  // A relative path on the device looks like a hub id, and goes first.
  fs::path compiled_for_device(const fs::path& model, const ModelOptions& device) {
    if (!compiles_on_first_use(model)) return model;
    if (!fs::exists(model) &&
        !link_->run(fmt::format("if [ -d {} ]; then echo there; fi", shell_word(model.string())), "look for the model")
             .empty())
      return model;
    const Soc* soc = device.soc.empty() ? deploy::survey_device(*link_, "").chip.soc() : &find_soc(device.soc);
    ModelOptions wanted{.device = Device::Cpu, .context = device.context};
    if (soc != nullptr && device.device != Device::Cpu) {
      wanted.device = Device::Htp;
      wanted.soc = soc->name;
    }
    fs::path bundle = cached_bundle(model, wanted, environment_, std::nullopt);
    catch_interrupts();
    return bundle;
  }

  std::string value_on_device(const std::string& option, const std::string& value) {
    if (std::ranges::count(kListOptions, option) != 0) return job_.add_input_list(value);
    if (option == "--image") return job_.add_input(value);
    if (option != "--input") return value;
    const GivenFile file = parse_input(value);
    return (file.input.empty() ? "" : file.input + ":=") + job_.add_input(file.path);
  }

  [[nodiscard]] deploy::Options needs(const fs::path& bundle, const std::string& soc, const fs::path& qnn) const {
    deploy::Options options{.bundle = bundle, .qnn = qnn, .runner = runner_};
    if (!soc.empty()) options.socs.push_back(soc);
    return options;
  }

  const Environment& environment_;
  fs::path runner_;
  std::unique_ptr<deploy::Link> link_;
  deploy::Job job_;
  std::vector<std::string> words_;
};

void refuse_one_name_for_two(const fs::path& model, const fs::path& draft) {
  std::error_code missing;
  if (deploy::deployed_name(model) != deploy::deployed_name(draft) || model == draft) return;
  if (fs::equivalent(model, draft, missing)) return;
  throw Error(fmt::format("the model and the draft would both be {} on the device", deploy::deployed_name(model)),
              "rename one of their folders");
}

// Only QNN on a PC gives estimates.
void add_nearest_estimate(const fs::path& bundle, BenchOptions options, OrderedJson& report,
                          const Environment& environment) {
  options.bundle = bundle;
  options.model = {.device = Device::Htp, .soc = report["chip"]["soc"], .context = options.model.context};
  options.profile = false;
  try {
    const OrderedJson timed = time_model(options, {true, environment.threads, environment.reporter});
    if (!timed.contains("estimated_for")) return;
    report["estimate"]["soc"] = timed["estimated_for"];
    for (const auto& [from, to] :
         {std::pair("prefill_tps", "prefill_tps"), {"decode_tps", "decode_tps"}, {"estimated_ms", "ms"}}) {
      if (timed.contains(from)) report["estimate"][to] = timed[from];
    }
  } catch (const Error& error) {
    environment.reporter.notice("the report has no estimate: " + error.cause());
  }
}

}  // namespace

void run_on_device(const RunOptions& options, const Environment& environment) {
  if (options.bundle.empty()) throw UsageError("MODEL is required", "see hexcast run --help");
  if (!options.tokenizer.empty()) {
    throw UsageError("a device cannot run a language model's .pte, since it has no importer for --tokenizer",
                     "compile the model's checkpoint to a bundle");
  }
  if (!options.draft.empty()) refuse_one_name_for_two(options.bundle, options.draft);
  const std::string prompt = options.has_prompt ? whole_prompt(options, environment.reporter) : "";
  catch_interrupts();
  RemoteCommand command("run", options.remote, environment);
  if (options.has_prompt) command.add_prompt(prompt, prompt == options.prompt);
  if (!options.schema.empty())
    command.add_words({"--schema", parse_ordered_json(schema_text(options), "--schema").dump()});
  if (!options.tensors.output.empty()) command.add_output(options);
  if (!options.draft.empty()) command.add_draft(options.draft, options.model);
  command.add_model(options.bundle, options.model);
  command.run();
}

void bench_on_device(const BenchOptions& options, const Environment& environment) {
  if (options.bundle.empty()) throw UsageError("MODEL is required", "see hexcast bench --help");
  catch_interrupts();
  std::optional<ResultFile> file;
  if (!options.report.empty()) file.emplace(options.report, WriteRules{"bench", {}, options.overwrite});
  RemoteCommand command("bench", options.remote, environment);
  const TemporaryFolder folder;
  if (file) command.add_report(folder.path());
  const fs::path bundle = command.add_model(options.bundle, options.model);
  command.run();
  if (!file) return;
  OrderedJson report = parse_ordered_json(read_file(folder.path() / "report.json"), "the device's report");
  if (report["estimate"].is_null() && Bundle::is_bundle(bundle))
    add_nearest_estimate(bundle, options, report, environment);
  write_file(file->path(), report.dump(2) + "\n");
  file->commit();
}

void serve_on_device(const ServeOptions& options, const Environment& environment) {
  std::set<std::string> names;
  for (const fs::path& model : options.models) {
    const std::string name =
        deploy::deployed_name(compiles_on_first_use(model) ? fs::path(model_name(model.string())) : model);
    if (!names.insert(name).second)
      throw Error(fmt::format("two of the models would both be {} on the device", name),
                  "give each a bundle with a name of its own");
  }
  // This names a port that is in use before anything is sent, and finds a free one for 0.
  const int port = server::HttpServer({.port = options.http.port}, 1, environment.reporter).port();
  catch_interrupts();
  RemoteCommand command("serve", options.remote, environment);
  const ApiKey key(options, command.is_on_phone());
  for (const fs::path& model : options.models) command.add_model(model, options.service.model, "");
  bool is_ready = false;
  try {
    command.serve(port, key.text, [&](const OrderedJson& facts) {
      announce_server(fmt::format("http://127.0.0.1:{}", port), port, facts.at("models"), key, environment);
      is_ready = true;
    });
  } catch (const Interrupted&) {
    if (!is_ready) throw;
  }
}

void transcribe_on_device(const TranscribeOptions& options, const Environment& environment) {
  check_model_and_audio(options);
  catch_interrupts();
  RemoteCommand command("transcribe", options.remote, environment);
  command.add_recording(options.audio);
  if (!options.speech.prompt.empty()) command.add_prompt(options.speech.prompt, true);
  command.add_model(options.bundle, options.model);
  command.run();
}

void doctor_on_device(const DoctorOptions& options, const Environment& environment) {
  catch_interrupts();
  RemoteCommand command("doctor", options.remote, environment);
  command.add_qnn_to_examine(options);
  command.run();
}

}  // namespace hexcast::cli
