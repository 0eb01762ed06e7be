#pragma once

#include <map>
#include <string>
#include <vector>

#include "bundle/bundle.h"
#include "deploy/outcome.h"
#include "soc/soc.h"

namespace hexcast::deploy {

// A bundle cut down to what some chips need at run time, which is a bundle too.
class Shipment {
 public:
  // Chips that the bundle is not compiled for add nothing. The files that differ are written into `scratch`.
  Shipment(Bundle bundle, const std::vector<const Soc*>& socs, bool npu_only, const fs::path& scratch);

  [[nodiscard]] const ManifestFile& contents() const { return contents_; }
  [[nodiscard]] const Manifest& manifest() const { return contents_.manifest; }
  [[nodiscard]] const Component& component() const { return manifest().components.front(); }
  // The manifest, or a file that it lists. A damaged one is an Error.
  [[nodiscard]] fs::path file(const std::string& name) const;

  // What the bundle alone tells of a deployment.
  [[nodiscard]] Outcome outline() const;

 private:
  void leave_out_cpu_weights(size_t index, const fs::path& scratch);
  [[nodiscard]] std::vector<int32_t> attention_sinks() const;
  [[nodiscard]] uint64_t npu_memory() const;
  [[nodiscard]] uint64_t cpu_memory() const;
  [[nodiscard]] std::string what_is_given_up() const;

  Bundle bundle_;
  ManifestFile contents_;
  std::map<std::string, fs::path> rewritten_;
};

bool is_compiled_for(const Bundle& bundle, const Soc& soc);
// The Error for when it is not.
Error lacks_chip(const Bundle& bundle, const Soc& soc);

}  // namespace hexcast::deploy
