#include "runtime/device_choice.h"

#include <gmock/gmock.h>

#include "base/error.h"
#include "base/process.h"
#include "cpu/random_model.h"

namespace hexcast {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class DeviceChoice : public testing::Test, public Reporter {
 protected:
  void notice(std::string_view text) override { notices.emplace_back(text); }

  // A negative time is a device that fails to open.
  Device choose(const fs::path& memory, double npu, double hybrid) {
    const auto seconds = [&](Device device) {
      ++timings;
      if (device == Device::Hybrid && hybrid < 0) throw Error("no room", "remedy");
      return device == Device::Htp ? npu : hybrid;
    };
    return faster_device(folder.path() / memory, seconds, *this);
  }

  TemporaryFolder folder;
  std::vector<std::string> notices;
  int timings = 0;
};

TEST_F(DeviceChoice, TimesBothOnceAndRemembersTheFaster) {
  EXPECT_EQ(choose("new/one", 0.02, 0.01), Device::Hybrid);
  EXPECT_EQ(choose("new/one", 0.01, 0.02), Device::Hybrid);
  EXPECT_EQ(timings, 2);
  EXPECT_THAT(notices, ElementsAre(HasSubstr("20.0 ms on the NPU and 10.0 ms on the CPU")));
  EXPECT_EQ(choose("new/other", 0.01, 0.02), Device::Htp);
}

TEST_F(DeviceChoice, TimesAgainOverADamagedFileAndSaysWhenItCannotWriteOne) {
  write_file(folder.path() / "one", "sim");
  EXPECT_EQ(choose("one", 1, 2), Device::Htp);
  EXPECT_EQ(read_file(folder.path() / "one"), "htp\n");
  EXPECT_EQ(choose("one/below_a_file", 2, 1), Device::Hybrid);
  EXPECT_THAT(notices.back(), HasSubstr("below_a_file writable"));
}

TEST_F(DeviceChoice, StaysOnTheNpuWhenHybridDoesNotOpen) {
  EXPECT_EQ(choose("one", 1, -1), Device::Htp);
  EXPECT_THAT(notices, ElementsAre(HasSubstr("no room")));
  EXPECT_EQ(choose("one", 2, 1), Device::Htp);
}

TEST_F(DeviceChoice, HasTheNpuOnRecordWhileItTriesHybrid) {
  const auto seconds = [&](Device device) {
    if (device == Device::Htp) return 2.0;
    EXPECT_EQ(read_file(folder.path() / "one"), "htp\n");
    return 1.0;
  };
  EXPECT_EQ(faster_device(folder.path() / "one", seconds, *this), Device::Hybrid);
}

TEST(TimeDecoding, FitsAnyContextAndLeavesItEmpty) {
  const Graph graph = cpu::make_graph({.layers = 1});
  ThreadPool threads(1);
  for (const int32_t cells : {4, 300}) {
    Session session = Session::exact(graph, threads, cells);
    EXPECT_GT(time_decoding(session), 0);
    EXPECT_THAT(session.tokens(), ElementsAre());
  }
}

}  // namespace
}  // namespace hexcast
