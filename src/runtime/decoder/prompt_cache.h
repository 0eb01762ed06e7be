#pragma once

#include <string>

#include "base/progress.h"
#include "runtime/decoder/session.h"

namespace hexcast {

// A prompt's cells in a file, so that a later launch need not compute them. A file that cannot be used or written costs
// only a notice.
class PromptCache {
 public:
  // What the cells depend on, besides their tokens.
  struct Origin {
    std::string model;
    std::string device;
  };

  // Gives the session's sequence 0 what the file has. The last three must outlive it.
  PromptCache(fs::path file, const Origin& origin, const Graph& graph, Session& session, Reporter& reporter);

  // Saves the start of a sequence, if the file lacks much of it.
  void keep(int32_t sequence, size_t prompt_tokens, const Origin& origin);

 private:
  void load(const Origin& origin);
  void save(const Session::Contents& contents, const Origin& origin) const;

  fs::path file_;
  const Graph& graph_;
  Session& session_;
  Reporter& reporter_;
  Tokens saved_;
  bool has_served_ = false;  // in this launch, so that a shorter prompt does not replace it
  bool may_write_ = true;
};

}  // namespace hexcast
