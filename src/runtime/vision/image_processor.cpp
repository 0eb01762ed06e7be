#include "runtime/vision/image_processor.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/json.h"

namespace hexcast {
namespace {

// Gemma 3's: the whole picture, stretched to a square.
class SquareProcessor final : public ImageProcessor {
 public:
  explicit SquareProcessor(const Settings& file)
      : ImageProcessor(file), side_(file.count("side")), rows_(file.count("rows")), closer_(file.text("closer")) {}

  [[nodiscard]] std::string text_for(Extent /*extent*/) const override {
    return "\n\n" + marker + rows_as_text(rows_) + closer_ + "\n\n";
  }

  [[nodiscard]] std::vector<EncoderCall> calls_for(Pixels pixels, ThreadPool& threads) const override {
    const auto square = std::make_shared<const Pixels>(resized(std::move(pixels), {side_, side_}, filter_, threads));
    return {square_call(square, 0, 0, side_, rows_)};
  }

  [[nodiscard]] std::vector<Extent> typical_extents() const override { return {{side_, side_}}; }

 private:
  int64_t side_, rows_;
  std::string closer_;
};

// SmolVLM's: square tiles of an enlarged picture, and then the whole of it as one more.
class TileProcessor final : public ImageProcessor {
 public:
  explicit TileProcessor(const Settings& file)
      : ImageProcessor(file),
        side_(file.count("side")),
        rows_(file.count("rows")),
        longest_(file.count("longest_edge")),
        splits_(file.flag("splits")) {}

  [[nodiscard]] std::string text_for(Extent extent) const override {
    constexpr std::string_view kFence = "<fake_token_around_image>";
    const Extent grid = tiles_of(extent);
    std::string text;
    for (int64_t row = 1; row <= grid.height; ++row) {
      for (int64_t column = 1; column <= grid.width; ++column)
        text += fmt::format("{}<row_{}_col_{}>{}", kFence, row, column, rows_as_text(rows_));
      text += row < grid.height ? "\n" : "\n\n";
    }
    return fmt::format("{0}{1}<global-img>{2}{1}", text, kFence, rows_as_text(rows_));
  }

  [[nodiscard]] std::vector<EncoderCall> calls_for(Pixels pixels, ThreadPool& threads) const override {
    const Extent grid = tiles_of(pixels.extent), first = enlarged(pixels.extent);
    pixels = resized(std::move(pixels), first, filter_, threads);
    std::vector<EncoderCall> calls;
    if (grid.height > 0) {
      pixels = resized(std::move(pixels), {grid.height * side_, grid.width * side_}, filter_, threads);
      const auto tiled = std::make_shared<const Pixels>(pixels);
      for (int64_t tile = 0; tile < grid.height * grid.width; ++tile)
        calls.push_back(square_call(tiled, tile / grid.width * side_, tile % grid.width * side_, side_, rows_));
    }
    const auto whole = std::make_shared<const Pixels>(resized(std::move(pixels), {side_, side_}, filter_, threads));
    calls.push_back(square_call(whole, 0, 0, side_, rows_));
    return calls;
  }

  [[nodiscard]] std::vector<Extent> typical_extents() const override { return {{side_, side_}}; }

 private:
  // The shorter side for that longer one, rounded down in transformers' own arithmetic.
  static int64_t shorter_side(Extent extent, int64_t longer) {
    const double aspect = static_cast<double>(extent.width) / static_cast<double>(extent.height);
    const auto length = static_cast<double>(longer);
    return static_cast<int64_t>(extent.width >= extent.height ? length / aspect : length * aspect);
  }

  static Extent oriented_as(Extent extent, int64_t longer, int64_t shorter) {
    return extent.width >= extent.height ? Extent{shorter, longer} : Extent{longer, shorter};
  }

  [[nodiscard]] Extent enlarged(Extent extent) const {
    const int64_t shorter = shorter_side(extent, longest_);
    return oriented_as(extent, longest_, std::max<int64_t>(shorter + shorter % 2, 1));
  }

  // None where one would hold it.
  [[nodiscard]] Extent tiles_of(Extent original) const {
    const auto covering = [&](int64_t length) { return std::max<int64_t>((length + side_ - 1) / side_, 1); };
    const Extent extent = enlarged(original);
    const int64_t along = covering(std::max(extent.height, extent.width));
    return splits_ && along > 1 ? oriented_as(extent, along, covering(shorter_side(extent, along * side_))) : Extent{};
  }

  int64_t side_, rows_, longest_;
  bool splits_;
};

}  // namespace

ImageProcessor::ImageProcessor(const Settings& file)
    : marker(file.text("marker")),
      row_token(file.text("row_token")),
      filter_(static_cast<Resampling>(file.count("resample"))) {
  const double unit = file.positive("rescale_factor");
  for (size_t channel = 0; channel < levels_.size(); ++channel) {
    const double mean = file.at("mean").at(channel), deviation = file.at("std").at(channel);
    for (int byte = 0; byte < 256; ++byte)
      levels_[channel][byte] = static_cast<float>((byte * unit - mean) / deviation);
  }
}

std::unique_ptr<ImageProcessor> ImageProcessor::from(const Settings& file) {
  const std::string layout = file.text("layout");
  if (layout == "square") return std::make_unique<SquareProcessor>(file);
  if (layout == "tiles") return std::make_unique<TileProcessor>(file);
  if (layout == "patches" || layout == "filling_patches") return make_patch_processor(file);
  throw file.unsupported("layout", "use a newer hexcast");
}

std::string ImageProcessor::rows_as_text(int64_t count) const {
  std::string text;
  while (count-- > 0) text += row_token;
  return text;
}

void ImageProcessor::append_square(const Pixels& pixels, int64_t top, int64_t left, int64_t side,
                                   std::vector<float>& values) const {
  for (int64_t y = top; y < top + side; ++y) {
    const uint8_t* line = &pixels.values[(y * pixels.extent.width + left) * 3];
    for (int64_t i = 0; i < side * 3; ++i) values.push_back(levels_[i % 3][line[i]]);
  }
}

EncoderCall ImageProcessor::square_call(std::shared_ptr<const Pixels> pixels, int64_t top, int64_t left, int64_t side,
                                        int64_t rows) const {
  const auto inputs = [=, this, pixels = std::move(pixels)] {
    std::vector<float> values;
    values.reserve(side * side * 3);
    append_square(*pixels, top, left, side, values);
    return std::vector{Tensor(DType::F32, {1, side, side, 3}, std::move(values))};
  };
  return {.inputs = inputs, .rows = rows};
}

}  // namespace hexcast
