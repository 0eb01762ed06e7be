#include "runtime/vision/picture_encoder.h"

#include <algorithm>
#include <utility>

#include "graph/layers.h"
#include "graph/rotation.h"

namespace hexcast {

PictureRows encode_picture(Network& encoder, const EncoderCall& call) {
  const std::vector<Tensor> parts = encoder.run(call.size, call.inputs());
  const int64_t width = parts.front().columns();
  PictureRows rows{std::vector<float>(call.rows * parts.size() * width),
                   {static_cast<int32_t>(parts.size()), call.grid_width}};
  for (int64_t i = 0; i < call.rows * std::ssize(parts); ++i)
    parts[i % parts.size()].read_row(i / std::ssize(parts), &rows.values[i * width]);
  return rows;
}

std::shared_ptr<const EmbeddedRows> embed_picture(PictureRows rows, const Graph& decoder, Session& session) {
  if (rows.layout.parts != 1 + addition_count(decoder))
    throw Error("the vision encoder does not fit the decoder", "compile the model again");
  if (has_rotated_stream(decoder)) Rotation(Layers(decoder).width, Rotation::kStreamSeed).apply(rows.values);
  rows.layout.is_mutual = mutual_rows(decoder) > 0;
  return session.embed(std::move(rows.values), rows.layout);
}

void PicturedText::place(const std::shared_ptr<const EmbeddedRows>& next) {
  const auto first = std::ranges::find(tokens, kPendingRow);
  if (tokens.end() - first < std::ssize(next->keys)) throw internal_error("a picture has no place in its prompt");
  std::ranges::copy(next->keys, first);
  rows.push_back(next);
}

PictureEncoder::PictureEncoder(std::unique_ptr<ImageProcessor> processor, std::unique_ptr<Network> network,
                               const Graph& decoder, Session& session, ThreadPool& threads)
    : processor_(std::move(processor)),
      network_(std::move(network)),
      decoder_(decoder),
      session_(session),
      threads_(threads) {}

const HeldRows* PictureEncoder::recall(const Image& image) {
  const auto found = std::ranges::find_if(seen_, [&](const Seen& seen) { return *seen.bytes == *image.bytes; });
  if (found == seen_.end()) return nullptr;
  seen_.splice(seen_.begin(), seen_, found);
  return &found->rows;
}

void PictureEncoder::remember(const Image& image, HeldRows rows) {
  constexpr size_t kMostBytes = size_t{96} << 20;
  seen_.push_front({image.bytes, std::move(rows)});
  size_t bytes = 0, count = 0;
  std::erase_if(seen_, [&](const Seen& seen) {
    bytes += seen.bytes->size();
    for (const auto& each : seen.rows) bytes += each->values.size() * sizeof(float);
    return ++count > kMostPictures || (bytes > kMostBytes && count > 1);
  });
}

PictureEncoder::Task::Task(PictureEncoder& encoder, Tokens prompt, std::vector<Image> images)
    : text{std::move(prompt)}, encoder_(encoder), images_(std::move(images)) {}

bool PictureEncoder::Task::step() {
  if (next_ == images_.size()) return false;
  const Image& image = images_[next_];
  if (const HeldRows* known = calls_.empty() ? encoder_.recall(image) : nullptr) {
    for (const auto& rows : *known) text.place(rows);
    return ++next_ < images_.size();
  }
  if (calls_.empty()) calls_ = encoder_.processor_->calls_for(image.decode(), encoder_.threads_);
  PictureRows rows = encode_picture(*encoder_.network_, calls_[made_.size()]);
  text.place(made_.emplace_back(embed_picture(std::move(rows), encoder_.decoder_, encoder_.session_)));
  if (made_.size() < calls_.size()) return true;
  encoder_.remember(image, std::exchange(made_, {}));
  calls_.clear();
  return ++next_ < images_.size();
}

PicturedText PictureEncoder::fill(Tokens prompt, std::vector<Image> images, Reporter& reporter) {
  Task task(*this, std::move(prompt), std::move(images));
  const auto pending = [&] { return static_cast<double>(std::ranges::count(task.text.tokens, kPendingRow)); };
  double left = pending();
  Progress progress(reporter, "Looking", left);
  while (task.step()) {
    const double before = std::exchange(left, pending());
    progress.advance(before - left);
  }
  return std::move(task.text);
}

}  // namespace hexcast
