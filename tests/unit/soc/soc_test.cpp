#include "soc/soc.h"

#include <gmock/gmock.h>

#include <cstdlib>

#include "base/process.h"
#include "base/refusal.h"
#include "soc/qnn_location.h"

namespace hexcast {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

TEST(Soc, EveryNameFindsItsOwnRow) {
  for (const Soc& soc : all_socs()) {
    for (const std::string_view name : {soc.name, soc.marketing_name, soc.aliases[0], soc.aliases[1]}) {
      EXPECT_TRUE(name.empty() || &find_soc(name) == &soc) << name;
    }
  }
}

TEST(Soc, NamesAreTakenAsPeopleWriteThem) {
  for (const char* name : {"sm8650", " 8 GEN 3 ", "8gen3", "Snapdragon 8 Gen 3", "Qualcomm® Snapdragon™ 8-gen-3"}) {
    EXPECT_EQ(find_soc(name).qnn_id, 57U) << name;
  }
  EXPECT_EQ(find_soc("8 gen 1").name, "SM8450");
  EXPECT_EQ(find_soc("8+ gen 1").name, "SM8475");
  EXPECT_FALSE(find_soc("8+ gen 1").shares_weights());
  EXPECT_TRUE(find_soc("8 gen 2").shares_weights());
}

TEST(Soc, GradesAndRelativesFindTheirChip) {
  const std::pair<const char*, const char*> names[]{{"8s Gen 3", "SM8635"},
                                                    {"7+ Gen 3", "SM7675"},
                                                    {"7 Plus Gen 3", "SM7675"},
                                                    {"7 Gen 3", "SM7550"},
                                                    {"7s gen3", "SM7635"},
                                                    {"X Plus", "SC8380XP"},
                                                    {"X1E78100", "SC8380XP"},
                                                    {"X1P-42-100", "SC8380XP"},
                                                    {"X2E-88-100", "SC8480XP"},
                                                    {"SM8650-AC", "SM8650"},
                                                    {"SM8750-3-AB", "SM8750"},
                                                    {"SA8397", "SA8797"},
                                                    {"SA8397P", "SA8797"},
                                                    {"SA8775P", "SA8255"},
                                                    {"QCM8550LA", "QCS8550"},
                                                    {"SC8280XP", "SC8280X"},
                                                    {"778G 5G", "SM7325"},
                                                    {"Snapdragon 8 Gen 3 for Galaxy", "SM8650"},
                                                    {"Snapdragon (TM) 8cx Gen 3 @ 3.0 GHz", "SC8280X"}};
  for (const auto& [name, chip] : names) EXPECT_EQ(find_soc(name).name, chip) << name;
}

TEST(Soc, NoChipIsOfferedForAnUnknownName) {
  for (const char* name :
       {"", "Snapdragon", "Tensor G4", "SM8651", "SM86500", "SA8650", "8s Gen 5", "8 Gen 31", "X1", "SM8650,SM8750"}) {
    const std::string message = refusal([&] { find_soc(name); });
    EXPECT_THAT(message, AllOf(HasSubstr("unknown SoC"), HasSubstr("hexcast socs"))) << name;
    const std::string remedy = message.substr(message.rfind('"'));
    for (const Soc& soc : all_socs()) EXPECT_THAT(remedy, Not(HasSubstr(soc.name))) << name;
  }
}

TEST(Soc, AnotherPartIsNotTakenForAChipWhoseFp16ItMayLack) {
  const ChipFacts other{.model = "SM7999"}, hidden{.family = "Snapdragon"};
  EXPECT_THAT(refusal([&] { other.check_taken_for(find_soc("SM8550")); }), HasSubstr("fp16"));
  EXPECT_NO_THROW(other.check_taken_for(find_soc("SM7635")));
  EXPECT_NO_THROW(other.check_taken_for(find_soc("SM8850")));
  EXPECT_NO_THROW(hidden.check_taken_for(find_soc("SM8550")));
}

TEST(Soc, IsReadFromSysfsOnlyOnASnapdragon) {
  const TemporaryFolder folder;
  EXPECT_EQ(chip_in_sysfs(folder.path()).soc(), nullptr);
  const auto chip = [&](const char* family, const char* id) {
    write_file(folder.path() / "family", family);
    write_file(folder.path() / "soc_id", id);
    return chip_in_sysfs(folder.path()).soc();
  };
  EXPECT_EQ(chip("Snapdragon\n", "557\n"), &find_soc("SM8650"));
  EXPECT_EQ(chip("Snapdragon\n", "498\n"), &find_soc("QCS6490"));
  EXPECT_EQ(chip("Snapdragon\n", "57\n"), nullptr);
  EXPECT_EQ(chip("Snapdragon\n", "none\n"), nullptr);
  EXPECT_EQ(chip("Tegra\n", "557\n"), nullptr);
}

class FindQnn : public testing::Test {
 protected:
#ifdef __aarch64__
  static constexpr const char* kTarget = "aarch64-oe-linux-gcc11.2";
#else
  static constexpr const char* kTarget = "x86_64-linux-clang";
#endif

  void SetUp() override { ::unsetenv("QNN_SDK_ROOT"); }

  [[nodiscard]] fs::path library_in(const fs::path& folder) const {
    fs::create_directories(root_ / folder);
    write_file(root_ / folder / "libQnnHtp.so", "");
    return root_ / folder;
  }

  TemporaryFolder temporary_;
  fs::path root_ = fs::canonical(temporary_.path());
};

TEST_F(FindQnn, AFlagIsTheOnlyCandidateInAnyLayout) {
  const fs::path sdk = library_in(fs::path("sdk/lib") / kTarget);
  const fs::path wheel = library_in("wheel/onnxruntime_qnn");
  ::setenv("QNN_SDK_ROOT", wheel.c_str(), 1);
  for (const auto& [flag, folder] :
       {std::pair{root_ / "sdk", sdk}, {root_ / "sdk/lib/", sdk}, {sdk, sdk}, {root_ / "wheel", wheel}}) {
    const std::vector<QnnLocation> found = find_qnn(flag);
    ASSERT_EQ(found.size(), 1U);
    EXPECT_EQ(found[0].folder, folder);
    EXPECT_EQ(found[0].source, QnnLocation::Source::Flag);
  }
  EXPECT_THAT(refusal([&] { find_qnn(root_); }), AllOf(HasSubstr(root_.string()), HasSubstr("--qnn")));
}

TEST_F(FindQnn, TheSdkRootComesFirst) {
  const fs::path sdk = library_in(fs::path("lib") / kTarget);
  ::setenv("QNN_SDK_ROOT", root_.c_str(), 1);
  const QnnLocation first = find_qnn({}).at(0);
  EXPECT_EQ(first.folder, sdk);
  EXPECT_EQ(first.source, QnnLocation::Source::SdkRoot);
}

// Runs a copy of this program, with and then without a "qnn" folder beside it.
TEST_F(FindQnn, TheInstalledCopyIsFoundBesideTheProgram) {
  struct Printer : Reporter {
    void notice(std::string_view text) override { std::puts(std::string(text).c_str()); }
  } printer;
  if (executable_path().filename() == "copy") {
    ::setenv("QNN_SDK_ROOT", root_.c_str(), 1);
    std::puts(refusal([&] { printer.notice("found " + find_qnn({}, &printer).at(0).folder.string()); }).c_str());
    return;
  }
  fs::copy_file(executable_path(), root_ / "copy");
  const auto output = [&] {
    std::string text;
    run_process({root_ / "copy", "--gtest_filter=*BesideTheProgram"}, [&](std::string_view line) { text += line; });
    return text;
  };
  EXPECT_THAT(output(), AllOf(HasSubstr("QNN is missing"), HasSubstr("run make")));
  const fs::path installed = library_in("qnn/onnxruntime_qnn");
  EXPECT_THAT(output(), AllOf(HasSubstr("passing over QNN_SDK_ROOT"), HasSubstr("found " + installed.string())));
}

}  // namespace
}  // namespace hexcast
