#include "backend/cpu/decoder/attender.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace hexcast::cpu {

constexpr ScoreSummary kNothingSeen{INFINITY, -INFINITY, 0};

struct Attender::Call {
  const KvCache& cache;
  const float* queries;
  float score_scale;
  size_t window_index;
  float* context;
  ScoreSummary* ranges;
  int64_t group;  // heads per key head

  // Where one of a key head's queries stands among [rows, heads].
  [[nodiscard]] int64_t place(int64_t kv_head, int64_t query) const {
    return query / group * cache.layout().heads + kv_head * group + query % group;
  }
};

void Attender::allow_window(int32_t window) {
  if (std::ranges::count(windows_, window) == 0) windows_.push_back(window);
}

uint16_t* Attender::visible_to(int64_t row, size_t window_index) {
  return visible_.data() + (static_cast<int64_t>(window_index * sights_.size()) + row) * pool_pages_;
}

void Attender::plan(std::span<const Row> rows, const CellPool& pool) {
  pool_pages_ = blocks_in(pool.capacity(), kPageCells);
  segment_limit_ = blocks_in(pool_pages_, kSegmentPages);
  visible_.reserve(std::ssize(windows_) * std::ssize(rows) * pool_pages_);
  pages_.reserve(std::ssize(rows) * pool_pages_);
  sights_.resize(rows.size());
  threads_.for_each(std::ssize(rows), [&](int64_t index, int) {
    const Row& row = rows[static_cast<size_t>(index)];
    Page* pages = pages_.data() + index * pool_pages_;
    int32_t count = 0;
    for (int32_t first = 0; first < pool.extent(); first += kPageCells) {
      int32_t first_position = INT32_MAX;
      for (size_t w = 0; w < windows_.size(); ++w) {
        uint32_t bits = 0;
        for (int32_t cell = first; cell < std::min(first + kPageCells, pool.extent()); ++cell) {
          if (!pool.visible(row, cell, windows_[w])) continue;
          bits |= 1U << (cell - first);
          first_position = std::min(first_position, pool.position_in(cell));
        }
        visible_to(index, w)[first / kPageCells] = static_cast<uint16_t>(bits);
      }
      // A tile goes by its last row's pages, so a draft lists those of the other branches too.
      const Row sees_all_drafts{.position = row.position, .sequence = row.sequence, .lineage = UINT32_MAX};
      for (int32_t cell = first; row.is_draft() && cell < std::min(first + kPageCells, pool.extent()); ++cell) {
        if (pool.visible(sees_all_drafts, cell)) first_position = std::min(first_position, pool.position_in(cell));
      }
      if (first_position != INT32_MAX) pages[count++] = {first / kPageCells, first_position};
    }
    // In the text's order, a row's pages are the start of any later row's, wherever they lie.
    std::ranges::sort(pages, pages + count, {}, &Page::first_position);
    sights_[static_cast<size_t>(index)] = {row.sequence, count};
  });
  most_segments_ = blocks_in(std::ranges::max(sights_, {}, &Sight::page_count).page_count, kSegmentPages);
}

void Attender::cut_tiles(int64_t group) {
  tiles_.clear();
  for (size_t start = 0, end = 0; start < sights_.size(); start = end) {
    while (end < sights_.size() && sights_[end].sequence == sights_[start].sequence) ++end;
    const int64_t limit = static_cast<int64_t>(end) * group;
    for (int64_t first = static_cast<int64_t>(start) * group; first < limit; first += kTileQueries) {
      const auto queries = static_cast<int>(std::min<int64_t>(kTileQueries, limit - first));
      tiles_.push_back({first, queries, (first + queries - 1) / group});
    }
  }
}

int64_t Attender::segments_of(const Tile& tile) const {
  return blocks_in(sights_[static_cast<size_t>(tile.last_row)].page_count, kSegmentPages);
}

void Attender::attend_segment(const Call& call, int64_t task, int64_t segment, int64_t slot) {
  const int64_t kv_head = task / std::ssize(tiles_);
  const Tile& tile = tiles_[static_cast<size_t>(task) % tiles_.size()];
  const KvCache& cache = call.cache;
  const int64_t pages_left = sights_[static_cast<size_t>(tile.last_row)].page_count - segment * kSegmentPages;
  if (pages_left <= 0) return;
  const int64_t partial = (slot * most_segments_ + segment) * kTileQueries;
  std::array<int32_t, kSegmentPages> pages{};
  const CachedHead head = cache.head(kv_head);
  AttentionTile job{.queries = tile.queries,
                    .pages = pages.data(),
                    .head = head,
                    .head_size = cache.layout().head_size,
                    .padded_size = cache.padded_size(),
                    .score_scale = call.score_scale * head.key_scale,
                    .sums = sums_.data() + partial * cache.padded_size(),
                    .summaries = summaries_.data() + partial};
  for (int q = 0; q < tile.queries; ++q) {
    job.query[q] = call.queries + call.place(kv_head, tile.first + q) * job.head_size;
    job.visible[q] = visible_to((tile.first + q) / call.group, call.window_index);
  }
  // A window drops pages from a segment but moves none to another, so a row's sums do not depend on its tile.
  const Page* all_pages = pages_.data() + tile.last_row * pool_pages_ + segment * kSegmentPages;
  for (const Page page : std::span(all_pages, std::min<size_t>(pages_left, kSegmentPages))) {
    const auto sees = [page](const uint16_t* visible) { return visible[page.number] != 0; };
    if (std::any_of(job.visible, job.visible + tile.queries, sees)) pages[job.page_count++] = page.number;
  }
  if (job.page_count > 0) return kernels_.attend(job);
  std::fill_n(job.summaries, tile.queries, kNothingSeen);
}

void Attender::merge_segments(const Call& call, int64_t task, int64_t slot) {
  const Tile& tile = tiles_[static_cast<size_t>(task) % tiles_.size()];
  const int64_t kv_head = task / std::ssize(tiles_);
  const int64_t size = call.cache.layout().head_size;
  const float value_scale = call.cache.head(kv_head).value_scale;
  for (int q = 0; q < tile.queries; ++q) {
    const int64_t first = slot * most_segments_ * kTileQueries + q;
    const int64_t end = first + segments_of(tile) * kTileQueries;
    const ScoreSummary* parts = summaries_.data();
    ScoreSummary whole = kNothingSeen;
    for (int64_t part = first; part < end; part += kTileQueries) {
      whole.least = std::min(whole.least, parts[part].least);
      whole.greatest = std::max(whole.greatest, parts[part].greatest);
    }
    const int64_t place = call.place(kv_head, tile.first + q);
    float* context = call.context + place * size;
    std::fill_n(context, size, 0.F);
    for (int64_t part = first; part < end; part += kTileQueries) {
      if (parts[part].total_share == 0) continue;
      const float weight = std::exp(parts[part].greatest - whole.greatest);
      const float* sums = sums_.data() + part * call.cache.padded_size();
      whole.total_share += weight * parts[part].total_share;
      for (int64_t i = 0; i < size; ++i) context[i] += weight * sums[i];
    }
    const float factor = value_scale / whole.total_share;
    for (int64_t i = 0; i < size; ++i) context[i] *= factor;
    if (call.ranges != nullptr) call.ranges[place] = whole;
  }
}

void Attender::report_ranges(int64_t heads, float* score_ranges) const {
  std::fill_n(score_ranges, heads, INFINITY);
  std::fill_n(score_ranges + heads, heads, -INFINITY);
  for (int64_t place = 0; place < std::ssize(sights_) * heads; ++place) {
    float* least = score_ranges + place % heads;
    least[0] = std::min(least[0], ranges_.data()[place].least);
    least[heads] = std::max(least[heads], ranges_.data()[place].greatest);
  }
}

void Attender::attend(const KvCache& cache, const float* queries, float score_scale, int32_t window, float* context,
                      float* score_ranges) {
  const HeadLayout& layout = cache.layout();
  ScoreSummary* ranges = score_ranges != nullptr ? ranges_.reserve(std::ssize(sights_) * layout.heads) : nullptr;
  const auto window_index = static_cast<size_t>(std::ranges::find(windows_, window) - windows_.begin());
  const Call call{cache, queries, score_scale, window_index, context, ranges, layout.heads / layout.kv_heads};
  cut_tiles(call.group);

  // With too few tiles to share out evenly, as in decoding, each segment is a task of its own.
  const int64_t tasks = layout.kv_heads * std::ssize(tiles_);
  const bool by_segment = tasks < int64_t{4} * threads_.threads();
  const int64_t partials = (by_segment ? tasks : threads_.threads()) * segment_limit_ * kTileQueries;
  sums_.reserve(partials * cache.padded_size());
  summaries_.reserve(partials);
  if (by_segment) {
    threads_.for_each(tasks * most_segments_, [&](int64_t index, int) {
      attend_segment(call, index / most_segments_, index % most_segments_, index / most_segments_);
    });
    for (int64_t task = 0; task < tasks; ++task) merge_segments(call, task, task);
  } else {
    threads_.for_each(tasks, [&](int64_t task, int worker) {
      for (int64_t segment = 0; segment < most_segments_; ++segment) attend_segment(call, task, segment, worker);
      merge_segments(call, task, worker);
    });
  }
  if (score_ranges != nullptr) report_ranges(layout.heads, score_ranges);
}

}  // namespace hexcast::cpu
