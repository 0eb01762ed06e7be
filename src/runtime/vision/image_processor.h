#pragma once

#include <array>
#include <functional>

#include "base/settings.h"
#include "graph/tensor.h"
#include "runtime/vision/resample.h"

namespace hexcast {

// One run of a vision encoder.
struct EncoderCall {
  size_t size = 0;
  std::function<std::vector<Tensor>()> inputs;
  int64_t rows = 0;        // of its results; any further ones are padding
  int32_t grid_width = 0;  // see RowLayout
};

// A model's own way from a picture to its encoder's inputs, and to the text that stands for it in a prompt.
class ImageProcessor {
 public:
  // From a bundle's processor.json.
  explicit ImageProcessor(const Settings& file);
  virtual ~ImageProcessor() = default;
  static std::unique_ptr<ImageProcessor> from(const Settings& file);

  // What takes the place of `marker`. It has `row_token` once for each row.
  [[nodiscard]] virtual std::string text_for(Extent extent) const = 0;
  // They refer to this processor.
  [[nodiscard]] virtual std::vector<EncoderCall> calls_for(Pixels pixels, ThreadPool& threads) const = 0;
  // For each of the encoder's sizes, a picture that fills it.
  [[nodiscard]] virtual std::vector<Extent> typical_extents() const = 0;

  std::string marker;  // what the chat template writes for a picture
  std::string row_token;

 protected:
  [[nodiscard]] std::string rows_as_text(int64_t count) const;
  // Appends a square's normalized pixels, row by row.
  void append_square(const Pixels& pixels, int64_t top, int64_t left, int64_t side, std::vector<float>& values) const;
  // The call for a square, as [1, side, side, 3].
  [[nodiscard]] EncoderCall square_call(std::shared_ptr<const Pixels> pixels, int64_t top, int64_t left, int64_t side,
                                        int64_t rows) const;

  Resampling filter_;

 private:
  std::array<std::array<float, 256>, 3> levels_{};  // by channel and byte
};

std::unique_ptr<ImageProcessor> make_patch_processor(const Settings& file);

}  // namespace hexcast
