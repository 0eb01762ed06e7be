#pragma once

#include <optional>
#include <string>

#include "base/json_fwd.h"
#include "compile/compile.h"
#include "runtime/generate.h"
#include "runtime/model.h"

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
// --params, --tokenizer and --like mean nothing to a bundle.
void refuse_companions(const ModelSource& bundle);

struct RunOptions {
  fs::path bundle;
  ModelOptions model;
  std::string prompt;
  std::string system;
  bool raw = false;
  size_t max_tokens = SIZE_MAX;
  Sampling sampling;
  std::optional<uint64_t> seed;
  bool guess = true;
  fs::path draft;
};
void run_command(const RunOptions& options, const Environment& environment);
// Streams the answer, unless JSON is asked for, and returns that JSON.
OrderedJson answer_prompt(const RunOptions& options, const Environment& environment);
// Throws what answer_prompt would for this prompt.
void check_prompt(const RunOptions& options, const TextAssets& text, size_t context);

struct CompileJob {
  CompileOptions compile;
  bool answers = false;  // the prompt in `run`, afterwards
  RunOptions run;
};
void compile_command(CompileJob job, const Environment& environment);

struct EvalOptions {
  ModelSource subject;  // a bundle, or a checkpoint to run in float; its companions may be the reference's
  ModelOptions model;
  fs::path text;
  size_t tokens = 0;  // 0 for the default
  std::string reference;
  fs::path logits;
  bool layers = false;
  std::optional<double> max_kl;
};
void eval_command(const EvalOptions& options, const Environment& environment);

struct BenchOptions {
  fs::path bundle;
  ModelOptions model;
  size_t prompt_tokens = 0;  // this and the next are 0 for their defaults
  size_t new_tokens = 0;
  size_t depth = 0;  // tokens in the cache before decoding
  int repetitions = 3;
};
void bench_command(BenchOptions options, const Environment& environment);

struct TokenizeOptions {
  ModelSource source;
  fs::path text;
  fs::path messages;
};
void tokenize_command(const TokenizeOptions& options, const Environment& environment);

OrderedJson bundle_json(const Bundle& bundle);
void inspect_command(const fs::path& file, const Environment& environment);

}  // namespace hexcast::cli
