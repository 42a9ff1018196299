// An embedding table whose rows live in RocksDB, sharded over column families that share one block cache.
#pragma once

#include <layermem/rocksdb.hpp>

#include <rocksdb/write_batch.h>

#include <array>
#include <cstring>
#include <memory>
#include <optional>
#include <random>

constexpr std::size_t width = 64;
using Row = std::array<float, width>;
using Rows = std::map<std::uint64_t, Row>;

class Table {
 public:
  Table(const std::string& directory, layermem::Layer layer) {
    rocksdb::BlockBasedTableOptions blocks;
    blocks.block_cache = rocksdb::NewLRUCache(8 << 20);
    rocksdb::Options options;
    options.create_if_missing = options.create_missing_column_families = options.error_if_exists = true;
    options.write_buffer_size = 2 << 20;
    options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(blocks));
    rocksdb::DB* db = nullptr;
    check(rocksdb::DB::Open(options, directory, {{"default", options}, {"1", options}, {"2", options}}, &shards_, &db));
    db_.reset(db);
    monitor_.emplace(layer, 5).watch(*db_, shards_);
  }
  ~Table() {
    monitor_.reset();
    for (rocksdb::ColumnFamilyHandle* shard : shards_) db_->DestroyColumnFamilyHandle(shard);
  }
  Table(const Table&) = delete;
  Table& operator=(const Table&) = delete;

  /// Reads the rows, and makes and stores those that are new.
  Rows prefetch(const std::vector<std::uint64_t>& ids) {
    const layermem::Timing all = monitor().prefetch();
    Rows rows, made;
    for (const std::uint64_t id : ids) {
      if (const auto [row, is_first] = rows.try_emplace(id); is_first && !read(id, row->second)) {
        made[id] = row->second = initial_row(id);
      }
    }
    const layermem::Timing writing = monitor().forward_write();
    write(made);
    return rows;
  }

  void update(const Rows& rows) {
    const layermem::Timing writing = monitor().backward_write();
    write(rows);
  }

 private:
  static void check(const rocksdb::Status& status) {
    if (!status.ok()) throw std::runtime_error(status.ToString());
  }
  static rocksdb::Slice bytes_of(const auto& value) { return {reinterpret_cast<const char*>(&value), sizeof value}; }

  static Row initial_row(std::uint64_t id) {
    std::minstd_rand random(id + 1);
    std::uniform_real_distribution<float> small(-0.01F, 0.01F);
    Row row;
    for (float& value : row) value = small(random);
    return row;
  }

  const layermem::RocksDbMonitor& monitor() { return *monitor_; }  // NOLINT(bugprone-unchecked-optional-access)

  bool read(std::uint64_t id, Row& row) {
    const layermem::Timing reading = monitor().read();
    rocksdb::PinnableSlice value;
    const rocksdb::Status status = db_->Get({}, shards_[id % shards_.size()], bytes_of(id), &value);
    if (status.IsNotFound()) return false;
    check(status);
    std::memcpy(row.data(), value.data(), sizeof row);
    return true;
  }

  void write(const Rows& rows) {
    rocksdb::WriteBatch batch;
    for (const auto& [id, row] : rows) check(batch.Put(shards_[id % shards_.size()], bytes_of(id), bytes_of(row)));
    check(db_->Write({}, &batch));
  }

  std::unique_ptr<rocksdb::DB> db_;
  std::vector<rocksdb::ColumnFamilyHandle*> shards_;
  std::optional<layermem::RocksDbMonitor> monitor_;
};
