#include "server/dialects/block_writer.h"

namespace hexcast::server {

void BlockWriter::append(Block::Kind kind, const std::string& piece, const std::string& name) {
  if (piece.empty() && kind != Block::Call) return;
  const bool streams = generation_.streams;
  if (blocks_.empty() || blocks_.back().kind != kind || kind == Block::Call) {
    if (streams && !blocks_.empty()) close(blocks_.back());
    blocks_.push_back({.kind = kind, .name = name});
    if (streams) open(blocks_.back());
  }
  blocks_.back().text += piece;
  if (streams) grow(blocks_.back(), piece);
}

void BlockWriter::add(size_t /*index*/, Delta delta) {
  if (!std::exchange(has_started_, true)) {
    first_token_at_ = std::chrono::steady_clock::now();
    if (generation_.streams) start();
  }
  append(Block::Reasoning, delta.parts.reasoning);
  append(Block::Text, delta.parts.content);
  for (const ToolCall& call : delta.parts.calls) append(Block::Call, call.arguments, call.name);
  const bool is_last = !delta.finish_reason.empty();
  if (is_last && generation_.streams && !blocks_.empty()) close(blocks_.back());
  if (is_last) finish(delta);
  if (!unsent_.empty()) outbox_->post({std::exchange(unsent_, {}), is_last});
}

}  // namespace hexcast::server
