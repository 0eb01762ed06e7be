#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "bundle/manifest.h"
#include "graph/graph.h"
#include "text/text_assets.h"

namespace hexcast {

class BundleChanged : public Error {
 public:
  using Error::Error;
};

// A compiled model on disk. Whatever is damaged is refused by its name. Copies share their state, and any thread
// may call any method.
class Bundle {
 public:
  // Whether hexcast wrote this folder, even if it has been damaged since.
  static bool is_bundle(const fs::path& folder);

  // Checks the manifest, and that every file is there at its size.
  explicit Bundle(fs::path folder);

  [[nodiscard]] const fs::path& folder() const { return folder_; }
  [[nodiscard]] const Manifest& manifest() const;
  [[nodiscard]] const ManifestFile& contents() const;
  // In hex digits. It changes with any of its files.
  [[nodiscard]] std::string digest() const;
  // The one that this object is open on: the first, unless it came from open_component. The graphs and the names of
  // files below are that component's.
  [[nodiscard]] const Component& component() const { return manifest().components[component_]; }
  [[nodiscard]] fs::path component_folder() const;
  [[nodiscard]] Bundle open_component(size_t index) const;
  // Read on first use.
  [[nodiscard]] const Graph& graph() const;
  [[nodiscard]] TextAssets text() const;
  // Those two are a decoder's. A network has a graph for each of its sizes instead.
  [[nodiscard]] const std::vector<Graph>& sizes() const;

  // False after deploy --npu-only. Its graphs then have every shape, but only the weights that the host needs while
  // the stored binaries run: cpu, hybrid, sim, rebuilt binaries and first tokens that are not stored are out.
  [[nodiscard]] bool has_cpu_weights() const { return !component().npu_only; }
  // Without them, an Error that says that `what`, such as "--device cpu", needs them.
  void require_cpu_weights(std::string_view what) const;

  // Every file of the whole bundle but the manifest.
  [[nodiscard]] std::vector<std::string> names() const;
  // `name` is a path in the component's folder.
  [[nodiscard]] bool has(std::string_view name) const;
  [[nodiscard]] std::string path_of(std::string_view name) const;  // from the bundle's top
  [[nodiscard]] uint64_t size_of(std::string_view name) const;
  // The file's full path. On first use it is checked against its checksum.
  [[nodiscard]] fs::path file(std::string_view name) const;
  // The same, for a file that stays mapped while the model runs.
  [[nodiscard]] fs::path watched_file(std::string_view name) const;
  void check_all() const;

  // A BundleChanged if the graph's files or a watched one have been written to since they were checked. Whatever
  // was computed from them must then be dropped.
  void check_unchanged() const;
  // A BundleChanged if the folder now holds another bundle, so that no further file may be read from it.
  void check_in_place() const;

 private:
  [[nodiscard]] const FileRecord& record_of(std::string_view name) const;
  void check(std::string_view name) const;
  void require_decoder() const;
  void watch_graph_files() const;

  struct State;
  fs::path folder_;
  size_t component_ = 0;
  std::shared_ptr<State> state_;
};

}  // namespace hexcast
