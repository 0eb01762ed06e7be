#include <gmock/gmock.h>
#include <sys/resource.h>

#include <csignal>
#include <set>

#include "base/process.h"
#include "base/refusal.h"
#include "bundle/bundle.h"
#include "bundle/sample.h"

namespace hexcast {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::string why_refused(const fs::path& destination) {
  return refusal([&] { const BundleWriter writer(destination); });
}

class Writer : public testing::Test {
 protected:
  // The name in the bundle, all of whose files must be sound.
  [[nodiscard]] std::string model() const {
    const Bundle bundle(path_);
    bundle.check_all();
    return bundle.manifest().name;
  }

  [[nodiscard]] std::set<std::string> beside() const {
    std::set<std::string> names;
    for (const auto& entry : fs::directory_iterator(root_)) names.insert(entry.path().filename());
    return names;
  }

  TemporaryFolder temporary_;
  fs::path root_ = temporary_.path();
  fs::path path_ = root_ / "a";
};

TEST_F(Writer, ReplacesAnEmptyFolderOrABundleHoweverItIsSpelled) {
  sample::write(root_ / "a/", "new");
  EXPECT_EQ(model(), "new");
  fs::create_directory_symlink("a", root_ / "link");
  fs::remove_all(path_);
  fs::create_directory(path_);
  for (const char* spelling : {"a", "a/", "a/.", "a/htp/..", "link", "link/"}) {
    sample::write(root_ / spelling, spelling);
    EXPECT_EQ(model(), spelling);
  }
  EXPECT_TRUE(fs::is_symlink(root_ / "link"));
  EXPECT_THAT(beside(), ElementsAre("a", "link"));
  EXPECT_FALSE(fs::exists(path_ / "scratch"));
}

TEST_F(Writer, ReplacesADamagedBundle) {
  sample::write(path_);
  for (const size_t kept : {400, 10, 0}) {
    fs::resize_file(path_ / "manifest.json", kept);
    if (kept == 0) fs::remove(path_ / "manifest.json");
    sample::write(path_, "mended");
    EXPECT_EQ(model(), "mended");
  }
}

TEST_F(Writer, LeavesAloneWhatIsNotABundle) {
  fs::create_directory(path_);
  write_file(path_ / "manifest.json", R"({"format": 1, "name": "hexcast-bundle"})");
  fs::create_symlink("nowhere", root_ / "dangling");
  for (const fs::path& place : {path_, path_ / "manifest.json", root_ / "dangling"}) {
    EXPECT_THAT(why_refused(place), HasSubstr("is not a bundle")) << place;
  }
  EXPECT_THAT(beside(), ElementsAre("a", "dangling"));
}

TEST_F(Writer, RefusesAtOnceAPlaceThatItCannotHave) {
  write_file(root_ / "file", "");
  EXPECT_THAT(why_refused(root_ / "file/a"), HasSubstr("cannot write"));
  EXPECT_THAT(why_refused(root_ / "absent/a"), HasSubstr("absent/a: No such file"));
  EXPECT_THAT(why_refused(""), HasSubstr("empty"));

  sample::write(path_);
  const fs::path before = fs::current_path();
  fs::current_path(path_ / "htp");
  EXPECT_THAT(why_refused("."), HasSubstr("current folder"));
  EXPECT_THAT(why_refused(".."), HasSubstr("current folder"));
  fs::current_path(root_);
  EXPECT_EQ(why_refused("a"), "");
  fs::current_path(before);
}

TEST_F(Writer, NeverLosesAFileThatAUserAdded) {
  sample::write(path_, "old");
  {
    BundleWriter writer(path_);
    sample::stage(writer);
    write_file(path_ / "htp/notes.txt", "mine");
    EXPECT_THAT(refusal([&] { writer.commit(sample::manifest(), sample::text()); }), HasSubstr("lose htp/notes.txt"));
  }
  EXPECT_EQ(model(), "old");
  EXPECT_THAT(why_refused(path_), HasSubstr("lose htp/notes.txt"));
  fs::remove(path_ / "manifest.json");
  EXPECT_THAT(why_refused(path_), HasSubstr("lose htp/notes.txt"));
}

TEST_F(Writer, NoticesAnotherWriterAndLeavesItsWork) {
  BundleWriter writer(path_);
  sample::stage(writer);
  EXPECT_THAT(why_refused(path_), HasSubstr("another compile"));
  writer.commit(sample::manifest("first"), sample::text());
  EXPECT_EQ(model(), "first");
  EXPECT_EQ(why_refused(path_), "");
}

TEST_F(Writer, AKillLeavesTheEarlierBundleAndTheNextWriterTidiesUp) {
  sample::write(path_, "old");
  const auto die_midway = [&] {
    const BundleWriter writer(path_);
    write_file(writer.folder() / "leftover", "x");
    std::raise(SIGKILL);
  };
  EXPECT_EXIT(die_midway(), testing::KilledBySignal(SIGKILL), "");
  EXPECT_EQ(model(), "old");
  EXPECT_THAT(beside(), ElementsAre(".a.partial", "a"));
  sample::write(path_);
  EXPECT_FALSE(Bundle(path_).has("leftover"));
  EXPECT_THAT(beside(), ElementsAre("a"));
}

TEST_F(Writer, RunningOutOfSpaceLeavesTheEarlierBundle) {
  sample::write(path_, "old");
  {
    BundleWriter writer(path_);
    sample::stage(writer);
    rlimit before{};
    ::getrlimit(RLIMIT_FSIZE, &before);
    const rlimit tight{100, before.rlim_max};
    std::signal(SIGXFSZ, SIG_IGN);
    ::setrlimit(RLIMIT_FSIZE, &tight);
    const std::string why = refusal([&] { writer.commit(sample::manifest(), sample::text()); });
    ::setrlimit(RLIMIT_FSIZE, &before);
    EXPECT_THAT(why, HasSubstr("free some space"));
  }
  EXPECT_EQ(model(), "old");
  EXPECT_THAT(beside(), ElementsAre("a"));
}

TEST_F(Writer, NeverCommitsABundleThatWouldNotOpen) {
  sample::write(path_, "old");
  BundleWriter writer(path_);
  EXPECT_THAT(refusal([&] { writer.commit(sample::manifest(), sample::text()); }), HasSubstr("would not open"));
  EXPECT_EQ(model(), "old");
}

}  // namespace
}  // namespace hexcast
