#include <layermem/rocksdb.hpp>

#include "recording.hpp"

namespace layermem::test {
namespace {

/// Three column families share one cache. Each has a table file, a memtable, and a block that an iterator pins.
class RocksDb : public WithDirectory {
 protected:
  void SetUp() override {
    rocksdb::BlockBasedTableOptions blocks;
    blocks.block_cache = rocksdb::NewLRUCache(8 * MiB);
    rocksdb::Options options;
    options.create_if_missing = options.create_missing_column_families = true;
    options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(blocks));
    const std::vector<rocksdb::ColumnFamilyDescriptor> names{{"default", options}, {"1", options}, {"2", options}};
    ASSERT_TRUE(rocksdb::DB::Open(options, directory + "/db", names, &families, &db).ok());
    for (std::size_t rows = 0; rocksdb::ColumnFamilyHandle * family : families) {
      rows += 200;
      for (std::size_t row = 0; row < rows; ++row) db->Put({}, family, std::to_string(row), std::string(1000, 'x'));
      ASSERT_TRUE(db->Flush({}, family).ok());
      db->Put({}, family, "last", std::string(rows * 1000, 'y'));
      std::string value;
      for (std::size_t row = 0; row < rows; ++row) ASSERT_TRUE(db->Get({}, family, std::to_string(row), &value).ok());
      iterators.emplace_back(db->NewIterator({}, family))->SeekToFirst();
    }
    start();
  }

  void TearDown() override {
    iterators.clear();
    for (rocksdb::ColumnFamilyHandle* family : families) db->DestroyColumnFamilyHandle(family);
    delete db;
  }

  [[nodiscard]] double property(const char* name, bool summed) const {
    std::uint64_t bytes = 0;
    EXPECT_TRUE(summed ? db->GetAggregatedIntProperty(name, &bytes) : db->GetIntProperty(name, &bytes));
    EXPECT_GT(bytes, 0);
    return static_cast<double>(bytes);
  }

  rocksdb::DB* db = nullptr;
  std::vector<rocksdb::ColumnFamilyHandle*> families;
  std::vector<std::unique_ptr<rocksdb::Iterator>> iterators;
};

TEST_F(RocksDb, FiguresEqualItsOwnAndTheSharedCacheCountsOnce) {
  RocksDbMonitor monitor(Layer("table"));
  monitor.watch(*db, families);
  monitor.watch(*db);
  end_step();
  const RankFigures rank = finish();
  const auto figure = [&](const std::string& name) {
    EXPECT_EQ(rank.metrics.at(place_of(rank, "ssd.mem_usage." + name)).layer, "table");
    return statistic_of(rank, "step", "ssd.mem_usage." + name).value;
  };
  EXPECT_EQ(figure("block_cache"), property("rocksdb.block-cache-usage", false));
  EXPECT_EQ(figure("block_cache_pinned"), property("rocksdb.block-cache-pinned-usage", false));
  EXPECT_EQ(figure("memtable"), property("rocksdb.size-all-mem-tables", true));
  EXPECT_EQ(figure("estimate_table_reader"), property("rocksdb.estimate-table-readers-mem", true));
  EXPECT_NEAR(figure("block_cache"), 1200 * 1000, 200 * 1000);  // all the rows, and not three times
}

TEST_F(RocksDb, ACacheThatLayersShareIsUnderTheFirst) {
  RocksDbMonitor first(Layer("first")), second(Layer("second"));
  second.watch(*db, *families[1]);
  first.watch(*db, *families[0]);
  end_step();
  const RankFigures rank = finish();
  std::map<std::string, std::pair<double, std::string>> caches;
  for (std::size_t i = 0; const MetricFigures& metric : rank.metrics) {
    const Statistic statistic = window_of(rank, "step").all.of(i++);
    if (metric.name == "ssd.mem_usage.block_cache") caches[metric.layer] = {statistic.value, metric.unavailable};
  }
  EXPECT_THAT(caches["first"], testing::Pair(property("rocksdb.block-cache-usage", false), ""));
  EXPECT_THAT(caches["second"].second, testing::HasSubstr("counted under another layer"));
}

TEST_F(RocksDb, MemoryIsReadAtTheIntervalAndTimesInMicroseconds) {
  RocksDbMonitor monitor(Layer("table"), 3);
  monitor.watch(*db);
  for (int step = 0; step < 7; ++step) {
    {
      const Timing outer = monitor.prefetch(), inner = monitor.read();
      usleep(1000);
    }
    end_step();
  }
  const RankFigures rank = finish();
  EXPECT_EQ(statistic_of(rank, "run", "ssd.mem_usage.memtable").samples, 2);
  const double read = statistic_of(rank, "run", "ssd.io_duration.read_us").value;
  const double prefetch = statistic_of(rank, "run", "tbe.prefetch_duration_us").value;
  EXPECT_TRUE(7000 <= read && read <= prefetch && prefetch <= window_of(rank, "run").all.seconds * 1e6);
}

}  // namespace
}  // namespace layermem::test
