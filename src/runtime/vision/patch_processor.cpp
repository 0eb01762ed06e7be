// Pictures that keep their proportions, as a list of patches that is padded to one of the encoder's sizes.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/json.h"
#include "runtime/vision/image_processor.h"

namespace hexcast {
namespace {

constexpr float kHiddenPatch = -1e4F;

struct PatchPlace {
  int64_t y, x;
};

class PatchProcessor : public ImageProcessor {
 public:
  PatchProcessor(const Settings& file, bool has_grid_positions)
      : ImageProcessor(file),
        patch_(file.count("patch")),
        merge_(file.count("merge")),
        table_side_(file.count("table_side")),
        sizes_(file.at("rows").get<Shape>()),
        head_size_(file.count("head_size")),
        theta_(file.positive("theta")),
        has_grid_positions_(has_grid_positions) {}

  [[nodiscard]] std::string text_for(Extent extent) const override {
    const Extent grid = grid_of(extent);
    return rows_as_text(grid.height * grid.width);
  }

  [[nodiscard]] std::vector<EncoderCall> calls_for(Pixels pixels, ThreadPool& threads) const override {
    const Extent grid = grid_of(pixels.extent);
    const int64_t rows = grid.height * grid.width, cell = patch_ * merge_;
    const auto size = std::ranges::lower_bound(sizes_, rows);
    const auto scaled = std::make_shared<const Pixels>(
        resized(std::move(pixels), {grid.height * cell, grid.width * cell}, filter_, threads));
    return {{static_cast<size_t>(size - sizes_.begin()),
             [this, scaled, room = *size] { return inputs_of(*scaled, room); }, rows,
             has_grid_positions_ ? static_cast<int32_t>(grid.width) : 0}};
  }

  // A little is left over, so that the mask has work.
  [[nodiscard]] std::vector<Extent> typical_extents() const override {
    std::vector<Extent> extents;
    for (const int64_t rows : sizes_) {
      const auto side = static_cast<int64_t>(std::sqrt(static_cast<double>(rows)));
      extents.push_back({std::max<int64_t>(side - 1, 1) * patch_ * merge_, side * patch_ * merge_});
    }
    return extents;
  }

 protected:
  // In rows for the decoder, each of which merges a square of patches.
  [[nodiscard]] virtual Extent wanted_grid(Extent extent) const = 0;
  // The inputs that look these patches up among the learned positions. `all` is the picture, in patches.
  [[nodiscard]] virtual std::vector<Tensor> lookups_of(const std::vector<PatchPlace>& patches, Extent all) const = 0;

  int64_t patch_, merge_, table_side_;
  Shape sizes_;  // in rows, ascending

 private:
  // Rounding a thin side up must not take it past the largest size.
  [[nodiscard]] Extent grid_of(Extent extent) const {
    const Extent wanted = wanted_grid(extent);
    const int64_t rows = std::clamp(wanted.height, int64_t{1}, sizes_.back());
    return {rows, std::clamp(wanted.width, int64_t{1}, sizes_.back() / rows)};
  }

  // A head's pairs lie half a head apart. The first half of them turn with the row, and the others with the column.
  void append_angles(int64_t y, int64_t x, std::vector<float>& cosines, std::vector<float>& sines) const {
    const int64_t quarter = head_size_ / 4;
    for (int64_t i = 0; i < head_size_; ++i) {
      const double frequency = std::pow(theta_, -static_cast<double>(i % quarter) / static_cast<double>(quarter));
      const double angle = static_cast<double>(i / quarter % 2 == 0 ? y : x) * frequency;
      cosines.push_back(static_cast<float>(std::cos(angle)));
      sines.push_back(static_cast<float>(i < 2 * quarter ? -std::sin(angle) : std::sin(angle)));
    }
  }

  // The patches that merge stand together. The padding repeats the first ones, which keeps it in their ranges.
  [[nodiscard]] std::vector<Tensor> inputs_of(const Pixels& pixels, int64_t room) const {
    const int64_t down = pixels.extent.height / patch_, across = pixels.extent.width / patch_;
    const int64_t square = merge_ * merge_, count = room * square;
    std::vector<float> patches, cosines, sines, mask(down * across, 0);
    std::vector<PatchPlace> places;
    for (int64_t padded = 0; padded < count; ++padded) {
      const int64_t i = padded % (down * across), block = i / square;
      const int64_t y = block / (across / merge_) * merge_ + i % square / merge_;
      const int64_t x = block % (across / merge_) * merge_ + i % merge_;
      append_square(pixels, y * patch_, x * patch_, patch_, patches);
      append_angles(y, x, cosines, sines);
      places.push_back({y, x});
    }
    mask.resize(count, kHiddenPatch);
    std::vector<Tensor> inputs = lookups_of(places, {down, across});
    inputs.insert(inputs.begin(), Tensor(DType::F32, {1, count, patch_ * patch_ * 3}, std::move(patches)));
    inputs.emplace_back(DType::F32, Shape{1, 1, count, head_size_}, std::move(cosines));
    inputs.emplace_back(DType::F32, Shape{1, 1, count, head_size_}, std::move(sines));
    inputs.emplace_back(DType::F32, Shape{1, 1, 1, count}, std::move(mask));
    return inputs;
  }

  int64_t head_size_;
  double theta_;
  bool has_grid_positions_;  // in the decoder, for M-RoPE
};

// Qwen's: a picture keeps its size too, within bounds, and a square table of positions is stretched over it.
class BoundedProcessor final : public PatchProcessor {
 public:
  explicit BoundedProcessor(const Settings& file)
      : PatchProcessor(file, true),
        least_pixels_(file.positive("least_pixels")),
        most_pixels_(file.positive("most_pixels")) {}

 private:
  [[nodiscard]] Extent wanted_grid(Extent extent) const override {
    constexpr int64_t kMostAspect = 200;
    if (std::max(extent.height, extent.width) > kMostAspect * std::min(extent.height, extent.width)) {
      throw Error(fmt::format("a picture of {}x{} pixels is too narrow for this model", extent.width, extent.height),
                  fmt::format("crop it, so that no side is over {} times the other", kMostAspect));
    }
    const auto cell = static_cast<double>(patch_ * merge_);
    const auto height = static_cast<double>(extent.height), width = static_cast<double>(extent.width);
    double down = std::nearbyint(height / cell), across = std::nearbyint(width / cell);
    if (down * across * cell * cell > most_pixels_) {
      const double shrink = std::sqrt(height * width / most_pixels_);
      down = std::floor(height / shrink / cell);
      across = std::floor(width / shrink / cell);
    } else if (down * across * cell * cell < least_pixels_) {
      const double grow = std::sqrt(least_pixels_ / (height * width));
      down = std::ceil(height * grow / cell);
      across = std::ceil(width * grow / cell);
    }
    return {static_cast<int64_t>(down), static_cast<int64_t>(across)};
  }

  // The two neighbours in the table of learned positions, with their shares.
  [[nodiscard]] std::array<std::pair<int64_t, float>, 2> neighbours(int64_t index, int64_t count) const {
    const float place =
        static_cast<float>(index * (table_side_ - 1)) / static_cast<float>(std::max<int64_t>(count - 1, 1));
    const auto below = static_cast<int64_t>(place);
    const float share = place - static_cast<float>(below);
    return {{{below, 1 - share}, {std::min(below + 1, table_side_ - 1), share}}};
  }

  [[nodiscard]] std::vector<Tensor> lookups_of(const std::vector<PatchPlace>& patches, Extent all) const override {
    std::vector<int64_t> places;
    std::vector<float> shares;
    for (const auto [y, x] : patches) {
      for (const auto& [row, row_share] : neighbours(y, all.height)) {
        for (const auto& [column, column_share] : neighbours(x, all.width)) {
          places.push_back(row * table_side_ + column);
          shares.push_back(row_share * column_share);
        }
      }
    }
    const int64_t count = std::ssize(patches);
    return {{DType::I64, {count, 4}, std::move(places)}, {DType::F32, {count, 4, 1}, std::move(shares)}};
  }

  double least_pixels_, most_pixels_;
};

// Gemma 4's: a picture is scaled to fill the encoder, and the table of positions has the columns and then the rows.
class FillingProcessor final : public PatchProcessor {
 public:
  explicit FillingProcessor(const Settings& file)
      : PatchProcessor(file, false), opener_(file.text("opener")), closer_(file.text("closer")) {}

  [[nodiscard]] std::string text_for(Extent extent) const override {
    return opener_ + PatchProcessor::text_for(extent) + closer_;
  }

 private:
  [[nodiscard]] Extent wanted_grid(Extent extent) const override {
    const auto cell = static_cast<double>(patch_ * merge_);
    const auto height = static_cast<double>(extent.height), width = static_cast<double>(extent.width);
    const double factor = std::sqrt(static_cast<double>(sizes_.back()) * cell * cell / (height * width));
    return {static_cast<int64_t>(factor * height / cell), static_cast<int64_t>(factor * width / cell)};
  }

  [[nodiscard]] std::vector<Tensor> lookups_of(const std::vector<PatchPlace>& patches, Extent /*all*/) const override {
    std::vector<int64_t> places;
    for (const auto [y, x] : patches) places.insert(places.end(), {x, table_side_ + y});
    return {Tensor(DType::I64, {std::ssize(patches), 2}, std::move(places))};
  }

  std::string opener_, closer_;
};

}  // namespace

std::unique_ptr<ImageProcessor> make_patch_processor(const Settings& file) {
  if (file.text("layout") == "filling_patches") return std::make_unique<FillingProcessor>(file);
  return std::make_unique<BoundedProcessor>(file);
}

}  // namespace hexcast
