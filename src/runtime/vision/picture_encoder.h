#pragma once

#include <list>

#include "runtime/decoder/session.h"
#include "runtime/tensor/network.h"
#include "runtime/vision/picture_prompt.h"

namespace hexcast {

// What an encoder has made of one call, in the stream of the published decoder.
struct PictureRows {
  std::vector<float> values;
  RowLayout layout;
};
PictureRows encode_picture(Network& encoder, const EncoderCall& call);

using HeldRows = std::vector<std::shared_ptr<const EmbeddedRows>>;
// `decoder` is the session's graph.
std::shared_ptr<const EmbeddedRows> embed_picture(PictureRows rows, const Graph& decoder, Session& session);

// Tokens, some of which may be the keys of rows that it keeps alive.
struct PicturedText {
  Tokens tokens;
  HeldRows rows;

  // Gives their keys to the first pending rows.
  void place(const std::shared_ptr<const EmbeddedRows>& next);
};

// A vision encoder that feeds one session. It keeps the latest pictures' rows, and knows a picture by all its bytes.
class PictureEncoder {
 public:
  // The last three must outlive it.
  PictureEncoder(std::unique_ptr<ImageProcessor> processor, std::unique_ptr<Network> network, const Graph& decoder,
                 Session& session, ThreadPool& threads);

  [[nodiscard]] const Network& network() const { return *network_; }

  // Fills a prompt's pending rows, one call of the encoder at a time.
  class Task {
   public:
    Task(PictureEncoder& encoder, Tokens prompt, std::vector<Image> images);
    // Returns whether more is left to do.
    bool step();

    PicturedText text;

   private:
    PictureEncoder& encoder_;
    std::vector<Image> images_;
    size_t next_ = 0;
    std::vector<EncoderCall> calls_;  // of that picture
    HeldRows made_;                   // by those so far
  };
  PicturedText fill(Tokens prompt, std::vector<Image> images, Reporter& reporter);

 private:
  struct Seen {
    std::shared_ptr<const std::string> bytes;
    HeldRows rows;
  };
  const HeldRows* recall(const Image& image);
  void remember(const Image& image, HeldRows rows);

  std::unique_ptr<ImageProcessor> processor_;
  std::unique_ptr<Network> network_;
  const Graph& decoder_;
  Session& session_;
  ThreadPool& threads_;
  std::list<Seen> seen_;  // the latest first
};

}  // namespace hexcast
