#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/files.h"
#include "base/progress.h"
#include "base/settings.h"

namespace hexcast {

// The files of one model, in a folder or on the hub. Names are relative paths.
class ModelFiles {
 public:
  struct Identity {
    std::string name;      // the hub id's or the folder's last part
    std::string hub_id;    // empty for a folder
    std::string location;  // for messages
    std::string hub_commit;
  };
  enum class Fetched : uint8_t { TextOnly, Everything };

  explicit ModelFiles(Identity identity) : identity_(std::move(identity)) {}
  virtual ~ModelFiles() = default;

  [[nodiscard]] const Identity& identity() const { return identity_; }
  [[nodiscard]] virtual bool has(const std::string& name) const = 0;
  // All that it has, in order.
  [[nodiscard]] virtual std::vector<std::string> names() const = 0;
  // A file that the model lacks, or a name that leads out of its folder, is an Error.
  void require(const std::string& name) const;
  // Where a required file lies on this machine, after a download if need be.
  fs::path fetch(const std::string& name);
  // Fetches and parses a file that holds a JSON object.
  Settings settings(const std::string& name);
  // The same, but empty if there is no such file.
  Settings settings_if_any(const std::string& name);
  // The file's name in messages.
  [[nodiscard]] virtual std::string describe(const std::string& name) const;
  // Says that all that was wanted has been fetched.
  virtual void finish(Fetched /*what*/) {}
  // What to do about a file that is not there.
  [[nodiscard]] virtual std::string remedy_for_missing() const = 0;

 private:
  virtual fs::path local_path(const std::string& name) = 0;

  Identity identity_;
};

class FolderFiles : public ModelFiles {
 public:
  FolderFiles(Identity identity, fs::path folder, std::string remedy_for_missing)
      : ModelFiles(std::move(identity)), folder_(std::move(folder)), remedy_(std::move(remedy_for_missing)) {}

  [[nodiscard]] bool has(const std::string& name) const override;
  [[nodiscard]] std::vector<std::string> names() const override;
  [[nodiscard]] std::string remedy_for_missing() const override { return remedy_; }

 private:
  fs::path local_path(const std::string& name) override { return folder_ / name; }

  fs::path folder_;
  std::string remedy_;
};

// Whether it has the form of a hub id, perhaps with a tag as in OWNER/NAME:Q8_0, and is neither a path that exists nor
// a mistyped one.
bool names_hub_model(const std::string& model);

// A folder of that name if there is one, or else a model on the hub.
std::unique_ptr<ModelFiles> open_model_files(const std::string& model, Reporter& reporter,
                                             const std::string& hub_commit = "");

}  // namespace hexcast
