#include "import/snapshot.hpp"

#include "import/pickle.hpp"
#include "ledger/block_parts.hpp"

#include <layermem/source.h>
#include <layermem/report.hpp>

#include <absl/container/inlined_vector.h>
#include <absl/container/node_hash_map.h>
#include <absl/strings/str_format.h>

#include <algorithm>

namespace layermem::importing {
namespace {

constexpr std::int64_t most_devices = 128;
constexpr std::size_t most_keys = 256, most_frames = 10'000, longest_settings = 1024;
constexpr std::int64_t latest_time_us = INT64_MAX / 2000;

[[noreturn]] void refuse_as_other(const std::string& why) { throw Error("not a PyTorch memory snapshot: " + why); }

/// A dict whose keys are texts. `what` names it in errors.
class Record {
 public:
  Record(const Objects& objects, Value value, const char* what) : objects_(objects), what_(what) {
    const std::span<const Value> items = objects.items(value);
    if (value.type() != Type::dict) refuse_as_other(absl::StrFormat("%s is no dict", what));
    if (items.size() > 2 * most_keys) refuse_as_other(absl::StrFormat("%s has more than %d keys", what, most_keys));
    fields_.reserve(items.size() / 2);
    for (std::size_t at = items.size(); at != 0; at -= 2)
      fields_.emplace_back(objects.text(items[at - 2]), items[at - 1]);
  }

  /// None if it is missing.
  Value operator[](std::string_view key) const {
    const auto* const found = std::ranges::find(fields_, key, &Field::first);
    return found == fields_.end() ? Value{} : found->second;
  }
  [[nodiscard]] bool has(std::string_view key) const { return (*this)[key].type() != Type::none; }
  [[nodiscard]] std::string_view text(std::string_view key) const { return objects_.text((*this)[key]); }
  [[nodiscard]] std::int64_t integer(std::string_view key, std::int64_t otherwise = 0) const {
    return objects_.integer((*this)[key]).value_or(otherwise);
  }

  /// One that it must have.
  [[nodiscard]] std::int64_t number(const char* key, std::int64_t least, std::int64_t most) const {
    const std::optional<std::int64_t> value = objects_.integer((*this)[key]);
    if (!value) refuse_as_other(absl::StrFormat("%s has no whole number '%s'", what_, key));
    if (*value < least || *value > most)
      throw Error(absl::StrFormat("it contradicts itself: %s has the impossible '%s' %d", what_, key, *value));
    return *value;
  }
  [[nodiscard]] Bytes size(const char* key, Bytes least = 0) const { return number(key, least, ledger::largest_block); }
  [[nodiscard]] Address address(const char* key) const { return number(key, 0, INT64_MAX / 2); }

  /// Empty if it is missing.
  [[nodiscard]] std::span<const Value> list(const char* key) const {
    const Value value = (*this)[key];
    if (value.type() != Type::list && value.type() != Type::none)
      refuse_as_other(absl::StrFormat("'%s' of %s is no list", key, what_));
    return objects_.items(value);
  }

 private:
  using Field = std::pair<std::string_view, Value>;

  const Objects& objects_;
  const char* what_;
  absl::InlinedVector<Field, 16> fields_;  // the last first, since it would replace an earlier one
};

class SnapshotReader {
 public:
  explicit SnapshotReader(const Objects& objects) : objects_(objects) {}

  /// torch.cuda.memory_snapshot gives only the list of segments.
  Snapshot read(Value root) && {
    if (root.type() == Type::list) {
      for (const Value segment : objects_.items(root)) read_segment(segment);
    } else {
      const Record all(objects_, root, "what it holds");
      if (!all.has("segments")) refuse_as_other("it has no 'segments'");
      for (const Value trace : all.list("device_traces")) count(objects_.items(trace).size());
      for (std::int64_t device = 0; const Value trace : all.list("device_traces")) read_trace(device++, trace);
      for (const Value segment : all.list("segments")) read_segment(segment);
      read_annotations(all.list("external_annotations"));
      if (all.has("allocator_settings")) read_settings({objects_, all["allocator_settings"], "'allocator_settings'"});
    }
    if (snapshot_.devices.empty()) throw Error("the snapshot is empty: PyTorch had no memory on a GPU, and no trace");
    return std::move(snapshot_);
  }

 private:
  void count(std::size_t entries) {
    entries_ += entries;
    if (entries_ > most_snapshot_events)
      throw Error("it has more than 20,000,000 events and blocks, which is layermem's limit; lower max_entries");
  }

  void read_trace(std::int64_t device, Value trace) {
    if (trace.type() != Type::list) refuse_as_other("a device's trace is no list");
    if (objects_.items(trace).empty()) return;
    if (device >= most_devices) throw Error("it has more than 128 devices, which is layermem's limit");
    std::vector<Entry>& entries = snapshot_.devices[static_cast<int>(device)].trace;
    entries.reserve(objects_.items(trace).size());
    std::int64_t time_us = 0;
    for (const Value value : objects_.items(trace)) {
      const Record event(objects_, value, "an event");
      const std::string_view action = event.text("action");
      Entry entry;
      if (action == "alloc" || action == "free_completed" || action == "free") {
        entry = {event.address("addr"), event.size("size")};
        entry.action = action == "alloc" ? Entry::alloc : Entry::free;
      } else if (action == "oom") {
        entry = {event.has("device_free") ? static_cast<Address>(event.size("device_free")) : UINT64_MAX,
                 event.number("size", 0, INT64_MAX)};
        entry.action = Entry::failure;
      } else if (action.starts_with("segment_")) {
        entry = segment_entry(event, action);
      } else {
        if (action.empty()) refuse_as_other("an event has no 'action'");
        continue;
      }
      entry.time_us = time_us = std::clamp(event.integer("time_us"), time_us, latest_time_us);
      entry.stack = stack_of(event);
      entries.push_back(entry);
    }
  }

  /// The small pool grows by 2 MiB at a time, and the large one by more.
  Entry segment_entry(const Record& event, std::string_view action) {
    Entry entry{event.address("addr"), event.size("size", 1)};
    entry.action = action == "segment_alloc" || action == "segment_map" ? Entry::segment_alloc : Entry::segment_free;
    entry.use = use_of(event, "pool_id", action.ends_with("map"), entry.bytes == Bytes{2} << 20U);
    return entry;
  }

  void read_segment(Value value) {
    const Record record(objects_, value, "a segment");
    Device& device =
        snapshot_.devices[record.has("device") ? static_cast<int>(record.number("device", 0, most_devices - 1)) : 0];
    Entry segment{record.address("address"), record.size("total_size", 1)};
    segment.use =
        use_of(record, "segment_pool_id", record.integer("is_expandable") != 0, record.text("segment_type") == "small");
    device.segments.push_back(segment);
    count(record.list("blocks").size());
    Address next = segment.address;
    for (const Value block : record.list("blocks")) {
      next += read_block(device, {objects_, block, "a block"}, next);
      if (next > segment.range().end) break;
    }
    if (next != segment.range().end) {
      throw Error(absl::StrFormat("it contradicts itself: the blocks of the segment at %#x do not add up to its size",
                                  segment.address));
    }
  }

  /// Returns its size. In old files a block has no address, and its frames are in its history.
  Bytes read_block(Device& device, const Record& block, Address address) {
    const Bytes size = block.size("size", 1);
    if (block.has("address") && block.address("address") != address)
      throw Error(absl::StrFormat("it contradicts itself: the block at %#x is out of place", block.address("address")));
    if (block.text("state") == "inactive") return size;
    if (!block.text("state").starts_with("active")) refuse_as_other("a block has no known 'state'");
    const std::span<const Value> history = block.list("history");
    const Record latest = history.empty() ? block : Record(objects_, history.front(), "a block's history");
    const Bytes requested = block.has("requested_size") ? block.number("requested_size", 0, size)
                            : latest.has("real_size")   ? latest.number("real_size", 0, size)
                                                        : size;
    device.blocks.push_back({address, requested, 0, latest.list("frames").empty() ? StackId{} : stack_of(latest)});
    return size;
  }

  /// Streams and pools are numbered as a recording numbers them.
  journal::SegmentUse use_of(const Record& record, const char* pool_key, bool is_expandable, bool is_small) {
    const auto stream = streams_.try_emplace(record.integer("stream"), streams_.size()).first->second;
    const std::span<const Value> id = record.list(pool_key);
    const auto half = [&](std::size_t at) {
      return static_cast<std::uint32_t>(id.size() == 2 ? objects_.integer(id[at]).value_or(0) : 0);
    };
    return {stream, half(0) != 0 ? 2 * half(0) - 1 : 2 * half(1),
            static_cast<std::uint8_t>((is_expandable ? LAYERMEM_SEGMENT_EXPANDABLE : 0) |
                                      (is_small ? LAYERMEM_SEGMENT_SMALL : 0))};
  }

  StackId stack_of(const Record& record) {
    const Value value = record["frames"];
    if (value.type() == Type::none) return {};
    const auto [known, is_new] = stacks_.try_emplace(value.bits);
    if (!is_new) return known->second;
    const std::span<const Value> list = record.list("frames");
    std::vector<const Frame*> frames;
    frames.reserve(std::min(list.size(), most_frames));
    for (const Value frame : list.first(std::min(list.size(), most_frames))) frames.push_back(&frame_at(frame));
    return known->second = snapshot_.stacks.add(frames);
  }

  const Frame& frame_at(Value value) {
    const auto [known, is_new] = frames_.try_emplace(value.bits);
    if (is_new) {
      const Record frame(objects_, value, "a frame");
      known->second = frame_of(frame.text("filename"), frame.integer("line"), frame.text("name"));
      const Site& site = known->second.site;
      frame_bytes_ += sizeof(Frame) + site.file.size() + site.function.size();
      if (frame_bytes_ > most_held_bytes / 4) throw Error("its frames take more than 1 GiB, which is layermem's limit");
    }
    return known->second;
  }

  void read_annotations(std::span<const Value> annotations) {
    for (const Value value : annotations) {
      const Record annotation(objects_, value, "an annotation");
      if (!annotation.text("name").starts_with("Optimizer.step#")) continue;
      snapshot_.annotations.push_back({std::clamp<std::int64_t>(annotation.integer("time_us"), 0, latest_time_us),
                                       annotation.text("stage") == "END"});
    }
    std::ranges::stable_sort(snapshot_.annotations, {}, &Annotation::time_us);
  }

  /// The text is only the latest that was set, and expandable segments outlast that.
  void read_settings(const Record& settings) {
    std::string& text = snapshot_.settings;
    text = settings.text(settings.has("PYTORCH_ALLOC_CONF") ? "PYTORCH_ALLOC_CONF" : "PYTORCH_CUDA_ALLOC_CONF")
               .substr(0, longest_settings);
    const auto add = [&](const std::string& name, const std::string& value) {
      if (text.find(name) == std::string::npos) text += (text.empty() ? "" : ",") + name + ":" + value;
    };
    if (settings.integer("expandable_segments") != 0) add("expandable_segments", "True");
    if (const std::int64_t bytes = settings.integer("max_split_size"); bytes > 0)
      add("max_split_size_mb", std::to_string(bytes >> 20U));
  }

  const Objects& objects_;
  Snapshot snapshot_;
  std::size_t entries_ = 0, frame_bytes_ = 0;
  absl::flat_hash_map<std::int64_t, std::uint32_t> streams_{{0, 0}};
  // By a value's bits.
  absl::flat_hash_map<std::uint32_t, StackId> stacks_;
  absl::node_hash_map<std::uint32_t, Frame> frames_;
};

}  // namespace

Snapshot read_snapshot(const std::filesystem::path& path) {
  Input input(path);
  Objects objects;
  const Value root = read_pickle(input, objects);
  return SnapshotReader(objects).read(root);
}

}  // namespace layermem::importing
