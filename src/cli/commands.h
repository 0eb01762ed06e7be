#pragma once

#include <optional>
#include <string>

#include "base/json_fwd.h"
#include "cli/remote.h"
#include "compile/compile.h"
#include "runtime/decoder/generate.h"
#include "runtime/decoder/model.h"
#include "runtime/speech/subtitles.h"
#include "samples/output_folder.h"
#include "samples/sample_files.h"

namespace hexcast::cli {

// What every command gets.
struct Environment {
  bool json;
  ThreadPool& threads;
  Reporter& reporter;
};

void print_json(const OrderedJson& result);
// The file of --text. Its line ends are tokens like any other, so CRLF is kept, with a notice.
std::string read_text_to_tokenize(const fs::path& file, Reporter& reporter);

// A checkpoint in a bundle's place is an Error that says how to compile it.
Bundle open_bundle(const fs::path& path);
// The same, but a hub id or a checkpoint is compiled on first use.
Bundle open_or_compile(const fs::path& model, const ModelOptions& options, const Environment& environment,
                       std::optional<bool> hears);
void refuse_speech_model(const fs::path& path);
// A model that takes tensors is an Error.
Bundle open_language_bundle(const fs::path& path);
std::vector<Image> open_images(const std::vector<fs::path>& files);
// --params, --tokenizer and --like mean nothing to a bundle.
void refuse_companions(const ModelSource& bundle);
// What --tokenizer and --like give a language model's .pte.
TextAssets text_for_pte(const ModelSource& source, size_t vocabulary, Reporter& reporter);

// What `run` and `bench` share for a model that takes tensors.
struct NetworkOptions {
  std::vector<std::string> shapes;
  std::string method;
  std::optional<size_t> method_index;
  std::optional<int> warmup;
  std::optional<int> iterations;

  [[nodiscard]] bool given() const {
    return !shapes.empty() || !method.empty() || method_index || warmup || iterations;
  }
};

struct TensorOptions {
  std::vector<std::string> inputs;
  fs::path input_list;
  ImageOptions images;
  fs::path output;
  bool overwrite = false;
  std::optional<OutputLayout> layout;  // of a list's outputs; by default the list tells
};
// The value of --input: FILE, NAME=FILE, or NAME:=FILE as in an input list.
GivenFile parse_input(const std::string& text);

struct RunOptions {
  fs::path bundle;
  ModelOptions model;
  NetworkOptions network;
  TensorOptions tensors;
  bool has_prompt = false;  // which may be empty
  std::string prompt;
  fs::path document;  // that goes before it
  std::vector<std::string> stops;
  std::string schema;  // JSON, or a file of it
  std::string system;
  std::string adapter;
  std::vector<fs::path> images;
  bool raw = false;
  size_t max_tokens = SIZE_MAX;
  SamplingChoices sampling;
  std::optional<uint64_t> seed;
  bool speculate = true;
  fs::path draft;
  std::string tokenizer;  // for a .pte
  bool profile = false;
  Remote remote;
};
// With the document of --file or the standard input.
std::string whole_prompt(const RunOptions& options, Reporter& reporter);
// The JSON of --schema.
std::string schema_text(const RunOptions& options);
void run_command(RunOptions options, const Environment& environment);
void run_tensors(const RunOptions& run, const Environment& environment);
// Streams the answer, unless JSON is asked for, and returns that JSON.
OrderedJson answer_prompt(const RunOptions& options, const Environment& environment);
// Throws what answer_prompt would for this prompt.
void check_prompt(const RunOptions& options, const TextAssets& text, size_t context);

struct CompileJob {
  CompileOptions compile;
  bool answers = false;  // the prompt in `run`, afterwards
  RunOptions run;
};

struct EvalOptions {
  ModelSource subject;  // a bundle, or a checkpoint to run in float; its companions may be the reference's
  ModelOptions model;
  fs::path text;
  std::vector<fs::path> images;  // with these, the text is an answer to `prompt`
  std::string prompt;
  fs::path audio;     // for a speech model, whose text is the transcript
  size_t tokens = 0;  // 0 for the default
  std::string adapter;
  std::string reference;
  fs::path logits;
  bool overwrite = false;
  bool layers = false;
  std::optional<double> max_kl;
  TensorOptions tensors;  // this and the next are for a model that takes tensors
  std::optional<double> min_snr;
};
void eval_command(const EvalOptions& options, const Environment& environment);
void eval_speech(const EvalOptions& options, const Environment& environment);
void eval_tensors(const EvalOptions& options, const Environment& environment);

struct BenchOptions {
  fs::path bundle;
  ModelOptions model;
  size_t prompt_tokens = 0;  // this and the next are 0 for their defaults
  size_t new_tokens = 0;
  size_t depth = 0;  // tokens in the cache before decoding
  std::optional<int> repetitions;
  NetworkOptions network;
  bool profile = false;
  fs::path report;
  bool overwrite = false;
  Remote remote;
};
// Prints the figures, unless JSON is asked for, and returns that JSON.
OrderedJson time_model(BenchOptions options, const Environment& environment);
void bench_command(const BenchOptions& options, const Environment& environment);
OrderedJson bench_tensors(const BenchOptions& options, const Environment& environment);

struct EmbedOptions {
  fs::path bundle;
  ModelOptions model;
  std::vector<std::string> texts;
  fs::path file;  // with a text on each line
  bool truncate = false;
  fs::path output;
  bool overwrite = false;
};
void embed_command(const EmbedOptions& options, const Environment& environment);

struct TranscribeOptions {
  fs::path bundle;
  fs::path audio;
  ModelOptions model;
  SpeechOptions speech;
  TranscriptFormat format = TranscriptFormat::Text;
  Remote remote;
};
void check_model_and_audio(const TranscribeOptions& options);
void transcribe_command(const TranscribeOptions& options, const Environment& environment);

struct TokenizeOptions {
  ModelSource source;
  fs::path text;
  fs::path messages;
};
void tokenize_command(const TokenizeOptions& options, const Environment& environment);

OrderedJson bundle_json(const Bundle& bundle);
void inspect_command(const fs::path& file, const Environment& environment);

struct InspectOptions {
  fs::path file;
  fs::path qnn;
  fs::path html;
  bool overwrite = false;
};
// The same, or an ONNX model, or another tool's compiled model.
void inspect_any(const InspectOptions& given, const Environment& environment);

struct ExportOptions {
  fs::path bundle;
  fs::path output;
  ModelOptions model;
  std::vector<std::string> shapes;
  bool embed = true;
  bool overwrite = false;
};

struct PullOptions {
  fs::path model;
  ModelOptions device;
};

struct RemoveOptions {
  std::vector<std::string> names;
};

struct DeployOptions {
  fs::path bundle;
  Remote remote;
  fs::path folder;  // an app's, in the place of a device
  std::vector<std::string> socs;
  fs::path qnn;
  std::vector<std::string> op_packages;
  bool npu_only = false;
  bool overwrite = false;
};

}  // namespace hexcast::cli
