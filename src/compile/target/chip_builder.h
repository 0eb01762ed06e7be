#pragma once

#include <functional>
#include <span>

#include "compile/compilation.h"
#include "compile/target/tuner.h"

namespace hexcast {

// One component's build for one chip: its target in the making, its tuner, and QNN's work on its binaries.
class ChipBuilder {
 public:
  // `folder` holds `component_graphs`, which must outlive this.
  ChipBuilder(Compilation& compilation, fs::path folder, std::span<const Graph> component_graphs, const Soc& chip,
              bool may_share);

  [[nodiscard]] const fs::path& folder() const { return folder_; }
  // Names a stage of the journal by all that it depends on, besides the quantized model.
  [[nodiscard]] std::string stage(std::string_view step) const { return stage(step, target.graphs); }
  // To have QNN try these, without a binary.
  [[nodiscard]] QnnJob job(std::vector<CompiledGraph> wanted) const;

  // Has QNN compile the target's graphs, `at_once` binaries at a time, and gives them their estimates. Graphs that
  // share their weights go into the binary that `group_of` names; any other gets its own.
  void write_binaries(const std::function<std::string(const CompiledGraph&)>& group_of, int at_once = 1);

  const Soc& soc;
  std::span<const Graph> graphs;
  Target target;
  Tuner tuner;

 private:
  [[nodiscard]] std::string stage(std::string_view step, std::span<const CompiledGraph> of) const;
  void write_binary(size_t index, const std::function<void(const CompiledGraph&)>& on_finished);

  Compilation& compilation_;
  fs::path folder_;
};

}  // namespace hexcast
