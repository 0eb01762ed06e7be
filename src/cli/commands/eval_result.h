#pragma once

#include "bundle/result_writer.h"
#include "cli/commands.h"
#include "runtime/decoder/evaluate.h"

// What eval shows and saves of a model that gives logits.
namespace hexcast::cli {

struct Evaluated {
  size_t tokens;
  std::string_view device;
  bool emulated;
};
OrderedJson evaluation_json(const Evaluation& result, const Evaluated& where);
void print_evaluation(const Evaluation& result, const Evaluated& where);
void check_max_kl(const Evaluation& result, const EvalOptions& options);

// The file of --logits. Without that option it does nothing.
class LogitFile {
 public:
  explicit LogitFile(const EvalOptions& options);

  void begin(size_t rows, size_t vocabulary);
  void append(std::span<const float> row);
  void commit();

 private:
  std::optional<ResultFile> result_;
  std::optional<OutputFile> file_;
};

}  // namespace hexcast::cli
