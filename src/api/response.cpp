#include "api/response.h"

#include <sstream>

#include "api/boundary.h"

namespace hexcast::api {

using server::ApiError;

Response::Response(server::Service& service, std::string_view route, std::optional<std::string_view> body)
    : dialect_(server::dialect_of(route)) {
  try {
    if (!body) {
      outbox_ = server::Outbox::holding(server::to_text(service.get(route)), service.budget());
      return;
    }
    server::Service::check_takes_body("POST", route);
    const OrderedJson json = server::parse_body(*body);
    outbox_ = service.start(route, server::RequestField(json));
  } catch (...) {
    fail(std::current_exception());
  }
}

void Response::fail(const std::exception_ptr& failure) const {
  const ApiError error = ApiError::from(failure);
  const hexcast_status status = error.is_too_long()                    ? HEXCAST_TOO_LONG
                                : error.status() == ApiError::kTooMany ? HEXCAST_BUSY
                                : error.status() < ApiError::kInternal ? HEXCAST_BAD_ARGUMENT
                                                                       : HEXCAST_FAILED;
  throw RequestFailure(error, status, error.body(dialect_));
}

void Response::Bell::ring() {
  const std::scoped_lock lock(mutex);
  has_rung = true;
  rung.notify_all();
}

void Response::cancel() {
  is_cancelled_ = true;
  outbox_->abandon();
  bell_->ring();
}

// An event is a line of JSON, bare or as the data of a server-sent one.
void Response::take(server::Outbox::Mail mail) {
  has_last_mail_ = mail.is_last;
  failure_ = mail.failure;
  while (mail.rest && mail.rest(mail.text)) {
  }
  if (!streams()) {
    if (!failure_) events_.push_back({std::move(mail.text), outbox_->type.empty()});
    return;
  }
  constexpr std::string_view kData = "data: ";
  std::istringstream lines(mail.text);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(kData)) line.erase(0, kData.size());
    if (line.starts_with('{')) events_.push_back({line});
  }
}

std::optional<Event> Response::next(std::chrono::milliseconds patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!is_over_) {
    if (is_cancelled_) {
      is_over_ = true;
      throw RequestFailure({"the request was cancelled", "make it again"}, HEXCAST_CANCELLED, "");
    }
    if (!events_.empty()) {
      Event event = std::move(events_.front());
      events_.pop_front();
      return event;
    }
    if (has_last_mail_) {
      is_over_ = true;
      if (failure_) fail(failure_);
    } else if (auto mail = outbox_->collect([bell = bell_] { bell->ring(); })) {
      take(std::move(*mail));
    } else if (std::unique_lock lock(bell_->mutex);
               !bell_->rung.wait_until(lock, deadline, [&] { return std::exchange(bell_->has_rung, false); })) {
      break;
    }
  }
  return std::nullopt;
}

}  // namespace hexcast::api
