#include "runtime/speech/subtitles.h"

#include <gmock/gmock.h>

namespace hexcast {
namespace {

TEST(Subtitles, WhatWasSaidStaysText) {
  const Segment segment{.start = 59.9996, .end = 3723.5, .text = " a\n\n<b> ---> & c \n"};
  EXPECT_EQ(format_segment(segment, 0, TranscriptFormat::Text), "a  <b> ---> & c\n");
  EXPECT_EQ(format_segment(segment, 6, TranscriptFormat::Srt), "7\n00:01:00,000 --> 01:02:03,500\na  <b> -> & c\n\n");
  EXPECT_EQ(format_segment(segment, 6, TranscriptFormat::Vtt),
            "00:01:00.000 --> 01:02:03.500\na  &lt;b&gt; ---&gt; &amp; c\n\n");
}

}  // namespace
}  // namespace hexcast
