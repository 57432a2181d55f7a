#include "checkpoint/catalog.hpp"

#include <list>

#include "checkpoint/folder_store.hpp"
#include "checkpoint/format/image.hpp"
#include "checkpoint/replicator.hpp"
#include "support.hpp"

namespace oarlock::test {
namespace {

using checkpoint::FolderStore;

/// A disk whose reads fail a given number of times.
class FlakyStore : public FolderStore {
 public:
  using FolderStore::FolderStore;
  int failures = 0;

  void check(const std::string& name, std::span<const FileEntry> files, bool thorough) override {
    if (failures-- > 0) throw std::system_error(EIO, std::generic_category(), "cannot read");
    FolderStore::check(name, files, thorough);
  }
};

class Catalogs : public testing::Test {
 protected:
  /// One controller of a job, on the machine whose disk is `machine`.
  struct Controller {
    Controller(Catalogs& test, const std::string& machine)
        : test(test), disk(test.root / machine), catalog(disk, {.first_pause = {}}) {}

    /// The step that it starts from.
    std::optional<int64_t> resume() {
      choice = {};
      catalog.choose({.resume = true}, &test.mirror, choice);
      return choice.chosen ? std::optional(choice.chosen->info.step) : std::nullopt;
    }
    fs::path save(int64_t step, bool uploads = true) {
      const SaveId id{.sequence = step, .controller = name};
      const std::vector buffers{buffer("step", step)};
      const checkpoint::ImageLayout layout(buffers, {});
      std::string image(layout.size(), '\0');
      layout.write(std::as_writable_bytes(std::span(image)), image.size());
      const CheckpointInfo info{"job", choice.next_number++, id, Time(Seconds(++test.clock)), step,
                                1};
      fs::path path = catalog.commit(info, {{0, checkpoint::write_part(disk, id, 0, image)}}).path;
      if (uploads) checkpoint::Replicator(test.mirror, name, choice.lineage).upload(path);
      return path;
    }

    Catalogs& test;
    std::string name = os::random_hex(16);
    FlakyStore disk;
    checkpoint::Catalog catalog;
    Choice choice;
  };

  ~Catalogs() override { fs::remove_all(root); }

  Controller& start(const std::string& machine) {
    controllers.emplace_back(*this, machine).resume();
    return controllers.back();
  }
  std::vector<int64_t> mirrored_steps() {
    std::vector<int64_t> steps;
    for (const int64_t number : checkpoint::list_numbers(mirror)) {
      steps.push_back(
          checkpoint::verify(mirror, checkpoint::checkpoint_name(number), true).checkpoint.step);
    }
    return steps;
  }

  fs::path root = fs::path(testing::TempDir()) / ("catalog-" + os::random_hex(16));
  FolderStore mirror{root / "mirror"};
  std::list<Controller> controllers;
  int clock = 0;
};

TEST_F(Catalogs, AnErrorThatPassesIsNotDamageAndNeitherIsOneThatLasts) {
  Controller& first = start("a");
  first.save(1, false);
  first.save(2, false);
  Controller second(*this, "a");
  second.disk.failures = 2;
  EXPECT_EQ(second.resume(), 2);
  second.disk.failures = 100;
  EXPECT_THAT(refusal<CheckpointError>([&] { second.resume(); }), HasSubstr("cannot be read now"));
  EXPECT_THAT(second.choice.complaints, testing::IsEmpty());
}

TEST_F(Catalogs, AWholeCopyRepairsADamagedOneInEitherPlace) {
  const fs::path path = start("a").save(1);
  fs::resize_file(path / "state.safetensors", 3);
  Controller& second = start("a");
  EXPECT_EQ(second.choice.chosen.value().info.step, 1);
  EXPECT_NO_THROW(checkpoint::verify(path, true));

  fs::remove(root / "mirror" / path.filename() / "state.safetensors");
  checkpoint::Replicator(mirror, second.name, second.choice.lineage).upload(path);
  EXPECT_THAT(mirrored_steps(), ElementsAre(1));
}

TEST_F(Catalogs, WorkThatNeverReachedTheMirrorMakesWayForLaterWork) {
  Controller& first = start("a");
  first.save(10);
  for (const int step : {20, 30, 40}) first.save(step, false);
  start("b").save(500);
  Controller& third = start("a");
  EXPECT_EQ(third.choice.chosen.value().info.step, 500);
  EXPECT_THAT(third.choice.complaints, ElementsAre(HasSubstr("set-aside-")));
  third.save(600);
  EXPECT_THAT(mirrored_steps(), ElementsAre(10, 500, 600));
  EXPECT_EQ(start("a").choice.chosen.value().info.step, 600);
}

TEST_F(Catalogs, AForkThatIsLaterHereIsRefusedAndNeverUploaded) {
  Controller& first = start("a");
  first.save(10);
  start("b").save(500);
  EXPECT_THAT(refusal<CheckpointError>([&] { first.save(20); }), HasSubstr("writes there too"));
  EXPECT_THAT(refusal<CheckpointError>([&] { first.save(30); }), HasSubstr("writes there too"));
  checkpoint::Replicator(mirror, first.name, {}).remove(2);
  EXPECT_THAT(refusal<CheckpointError>([&] { start("a"); }), HasSubstr("neither went on from"));
  EXPECT_THAT(mirrored_steps(), ElementsAre(10, 500));
}

TEST_F(Catalogs, ACheckpointThatIsDamagedEverywhereIsNoFork) {
  Controller& first = start("a");
  first.save(1);
  const fs::path path = first.save(2);
  fs::remove(path / "state.safetensors");
  fs::remove(root / "mirror" / path.filename() / "state.safetensors");
  start("a").save(3, false);
  Controller& third = start("a");
  EXPECT_EQ(third.choice.chosen.value().info.step, 3);
  EXPECT_NO_THROW(third.save(4));
}

TEST_F(Catalogs, APinnedCheckpointIsPrunedOnlyOnceItIsFree) {
  Controller& job = start("a");
  const fs::path path = job.save(1, false);
  os::Fd pinned = checkpoint::pin(path);
  job.catalog.prune(1);
  EXPECT_TRUE(fs::exists(path));
  pinned.reset();
  job.catalog.finish_pruning();
  EXPECT_TRUE(fs::is_empty(root / "a"));
}

TEST_F(Catalogs, APartThatIsNotInTheStoreIsNotCommitted) {
  Controller& job = start("a");
  const auto commit = [&] {
    job.catalog.commit({.number = 1}, {{0, {{{"state.safetensors", 8}}}}});
  };
  EXPECT_THAT(refusal<CheckpointError>(commit), HasSubstr("state.safetensors is missing"));
  EXPECT_THAT(checkpoint::list_numbers(job.disk), testing::IsEmpty());
}

}  // namespace
}  // namespace oarlock::test
