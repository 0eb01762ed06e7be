#pragma once

#include <memory>
#include <optional>

#include "backend/htp/qnn/qnn.h"
#include "bundle/bundle.h"
#include "compile/compile.h"
#include "compile/journal.h"
#include "models/model_place.h"
#include "soc/soc.h"

namespace hexcast {

class ChipBuilder;
struct NetworkPart;
struct PictureQuestions;

// What all the steps of one compile work with.
struct Compilation {
  const CompileOptions& options;
  ThreadPool& threads;
  Reporter& reporter;
  std::vector<const Soc*> socs;
  BundleWriter writer;
  std::optional<htp::Qnn> qnn;     // if there is a chip
  std::optional<Journal> journal;  // once the model is imported
};

// The steps that differ between kinds of component, in the order in which compile() takes them.
class ComponentCompiler {
 public:
  virtual ~ComponentCompiler() = default;

  // Reads a published model, names it in `manifest`, and refuses what cannot work before any long work. Returns all
  // that the quantized model depends on. `place` is none for an ONNX file.
  virtual std::string import(std::optional<ModelPlace> place, Manifest& manifest) = 0;
  // Writes the graphs and weights, and measures them on the CPU.
  virtual void quantize() = 0;
  // In place of those two, to add chips to a bundle's component.
  virtual void adopt(const Bundle& bundle) = 0;

  // Splits the graphs for a chip, tunes them and measures them. Too large an error is an Error.
  virtual void design(ChipBuilder& chip) = 0;
  // Whatever of QNN's long work can wait until every chip's error is known.
  virtual void finalize(ChipBuilder& chip) = 0;

  Component component;
  TextAssets text;
  fs::path folder;  // of the component, in the stage
};

// Each refuses the options that are not for its kind. `pictures` is read when the decoder is quantized.
std::unique_ptr<ComponentCompiler> make_decoder_compiler(Compilation& compilation, CompileOptions options,
                                                         const PictureQuestions* pictures = nullptr);
std::unique_ptr<ComponentCompiler> make_network_compiler(Compilation& compilation);
// For a network that is one part of a model. `part` is read when it is imported or adopted, and its graphs are taken.
std::unique_ptr<ComponentCompiler> make_part_compiler(Compilation& compilation, std::optional<Recipe> recipe,
                                                      NetworkPart& part);

}  // namespace hexcast
