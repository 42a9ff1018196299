// RocksDB's memory, and the time spent in it, as metrics of a layer under FBGEMM's names.
// See docs/how-to/metrics.md.
#pragma once

#include <layermem/source.h>
#include <layermem/monitor.hpp>

#include <rocksdb/cache.h>
#include <rocksdb/db.h>
#include <rocksdb/table.h>

#include <algorithm>
#include <mutex>
#include <set>
#include <vector>

namespace layermem {

/// Destroy it before the databases and column families that it watches. Any thread may use it.
class RocksDbMonitor : detail::Scope {
 public:
  /// Memory is read at the end of every `interval` steps, since that takes each database's lock.
  explicit RocksDbMonitor(Layer layer, std::uint64_t interval = 1)
      : layer_(layer), interval_(std::max<std::uint64_t>(interval, 1)) {
    static const bool is_observing = [] {
      const layermem_observer observer{sizeof observer, nullptr, nullptr, nullptr, nullptr, on_edge};
      return layermem_add_observer(&observer) == 0;
    }();
    if (!is_observing) notice("RocksDB's memory is not read, because there are too many observers");
    const Pause pause;
    const std::lock_guard lock(all().mutex);
    all().monitors.push_back(this);
  }

  ~RocksDbMonitor() {
    const Pause pause;
    const std::lock_guard lock(all().mutex);
    all().monitors.erase(std::find(all().monitors.begin(), all().monitors.end(), this));
    families_.clear();
    caches_.clear();
  }

  /// Once for each shard. With no families named, the default one. A cache counts once, however many families,
  /// databases and monitors share it: under the earliest monitor.
  void watch(ROCKSDB_NAMESPACE::DB& db, const std::vector<ROCKSDB_NAMESPACE::ColumnFamilyHandle*>& families = {}) {
    if (families.empty()) watch(db, *db.DefaultColumnFamily());
    for (auto* family : families) watch(db, *family);
  }

  void watch(ROCKSDB_NAMESPACE::DB& db, ROCKSDB_NAMESPACE::ColumnFamilyHandle& family) {
    const ROCKSDB_NAMESPACE::Options options = db.GetOptions(&family);
    const Cache* cache = options.table_factory->GetOptions<Cache>(ROCKSDB_NAMESPACE::TableFactory::kBlockCacheOpts());
    const Pause pause;
    const std::lock_guard lock(all().mutex);
    families_.try_emplace({&db, family.GetID()}, &family);
    if (cache != nullptr) caches_.insert(cache);
  }

  /// Each times its scope. Times on several threads add up.
  [[nodiscard]] Timing read() const { return Timing(read_, 1e6); }
  [[nodiscard]] Timing forward_write() const { return Timing(forward_write_, 1e6); }
  [[nodiscard]] Timing backward_write() const { return Timing(backward_write_, 1e6); }
  [[nodiscard]] Timing prefetch() const { return Timing(prefetch_, 1e6); }

 private:
  using Cache = ROCKSDB_NAMESPACE::Cache;

  struct All {
    std::mutex mutex;
    std::vector<RocksDbMonitor*> monitors;
  };
  /// It is never destroyed, because a monitor may be a static object too.
  static All& all() {
    static All* const everything = (Pause(), new All);
    return *everything;
  }

  static void on_edge(layermem_edge edge) {
    if (edge != LAYERMEM_STEP_END) return;
    const std::unique_lock lock(all().mutex, std::try_to_lock);  // a step does not wait for another thread's reading
    if (!lock) return;
    for (RocksDbMonitor* monitor : all().monitors) {
      if (++monitor->steps_ % monitor->interval_ == 0 && !monitor->families_.empty()) monitor->read_memory();
    }
  }

  [[nodiscard]] bool counts(const Cache* cache) const {
    const auto has_it = [&](const RocksDbMonitor* monitor) { return monitor->caches_.count(cache) != 0; };
    return *std::find_if(all().monitors.begin(), all().monitors.end(), has_it) == this;
  }

  void read_memory() const {
    std::size_t used = 0, pinned = 0, counted = 0;
    for (const Cache* cache : caches_) {
      if (!counts(cache)) continue;
      used += cache->GetUsage();
      pinned += cache->GetPinnedUsage();
      ++counted;
    }
    for (const auto& [gauge, bytes] : {std::pair(block_cache_, used), std::pair(pinned_, pinned)}) {
      counted == 0 && !caches_.empty() ? gauge.unavailable("the cache is shared, and counted under another layer")
                                       : gauge.set(static_cast<double>(bytes));
    }
    read_property(memtable_, ROCKSDB_NAMESPACE::DB::Properties::kSizeAllMemTables);
    read_property(table_reader_, ROCKSDB_NAMESPACE::DB::Properties::kEstimateTableReadersMem);
  }

  void read_property(Gauge gauge, const std::string& property) const {
    std::uint64_t sum = 0;
    for (const auto& [key, family] : families_) {
      std::uint64_t bytes = 0;
      if (!key.first->GetIntProperty(family, property, &bytes)) return gauge.unavailable("RocksDB does not give it");
      sum += bytes;
    }
    gauge.set(static_cast<double>(sum));
  }

  [[nodiscard]] std::uint32_t timer(const char* name) const {
    const layermem_metric metric{sizeof metric, name, "us", LAYERMEM_TIMER, layer_.id(), nullptr, nullptr, nullptr, 0};
    return layermem_define_metric(&metric);
  }

  Layer layer_;
  std::uint64_t interval_, steps_ = 0;
  std::map<std::pair<ROCKSDB_NAMESPACE::DB*, std::uint32_t>, ROCKSDB_NAMESPACE::ColumnFamilyHandle*> families_;
  std::set<const Cache*> caches_;
  Gauge block_cache_{"ssd.mem_usage.block_cache", "bytes", layer_},
      pinned_{"ssd.mem_usage.block_cache_pinned", "bytes", layer_},
      memtable_{"ssd.mem_usage.memtable", "bytes", layer_},
      table_reader_{"ssd.mem_usage.estimate_table_reader", "bytes", layer_};
  std::uint32_t read_ = timer("ssd.io_duration.read_us"), forward_write_ = timer("ssd.io_duration.fwd_write_us"),
                backward_write_ = timer("ssd.io_duration.bwd_write_us"), prefetch_ = timer("tbe.prefetch_duration_us");
};

}  // namespace layermem
