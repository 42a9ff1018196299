// Numbers the lines of Python that run, remembers which made each autograd node, and turns them into sites.
#include "cache.hpp"
#include "parts.hpp"

#include <ATen/record_function.h>

#include <chrono>
#include <map>
#include <set>
#include <string_view>
#include <thread>
#include <tuple>
#include <vector>

namespace layermem::libtorch {
namespace {

constexpr std::size_t most_lines = 2'000'000, most_nodes = 1U << 18U;

using Line = std::tuple<const char*, std::uint32_t, const char*>;  // file, line and function
using Lines = std::pair<Line, Line>;                               // a site and an own site

/// Nothing leaves it, so its texts may be used without the lock.
struct LineTable {
  std::set<std::string, std::less<>> texts;
  std::map<Lines, LinesId> ids;
  std::vector<Lines> by_id{{}, {{"(other sites)", 0, nullptr}, {}}};
};
LineTable& line_table = *new LineTable;
constexpr LinesId other_lines = 1;

Cache<5, 13> lines_by_places;
Cache<2, 14> sites_by_lines;
Cache<1, 13> lines_by_accumulator;

/// Each thread's nodes go round this ring. An entry has its node's tag, above a LinesId.
std::array<std::atomic<std::uint64_t>, most_nodes> lines_by_node;

std::atomic<const python::FrameReader*> frame_reader = nullptr;
std::atomic<int> frame_readings = 0;

/// When Python ends, it frees the frames of threads that are still running. So detaching waits for these.
class Reading {
 public:
  Reading() { ++frame_readings; }
  ~Reading() { --frame_readings; }
  Reading(const Reading&) = delete;
  Reading& operator=(const Reading&) = delete;
};

std::uint64_t node_position(std::uint64_t thread, std::uint64_t sequence_number) {
  constexpr std::uint64_t apart = most_nodes * 618 / 1000;  // the golden ratio spreads any number of threads
  return thread * (most_nodes * most_nodes + apart) + sequence_number;
}

std::uint32_t node_tag(std::uint64_t position) { return position / most_nodes; }

bool is_full() { return line_table.by_id.size() > most_lines + other_lines; }

const char* intern_text(const char* text) {
  const auto found = is_full() ? line_table.texts.find(text) : line_table.texts.emplace(text).first;
  return found == line_table.texts.end() ? nullptr : found->c_str();
}

Line intern_line(const python::FrameReader& reader, const python::Place& place) {
  if (place.code == nullptr) return {};
  python::SourceLine found;
  reader.describe(&place, &found);
  return {intern_text(found.file.data()), found.line, intern_text(found.function.data())};
}

/// `make` runs under the lock. Lines without an own site take that of `outer`.
template <class Make>
[[gnu::noinline]] LinesId intern_lines(Make&& make, LinesId outer) try {
  {
    const Locked locked;
    if (!locked) return 0;
    Lines lines = make();
    if (lines.second == Line{}) lines.second = line_table.by_id[outer].second;
    if (const auto known = line_table.ids.find(lines); known != line_table.ids.end()) return known->second;
    if (!is_full()) {
      line_table.by_id.push_back(lines);
      return line_table.ids[lines] = line_table.by_id.size() - 1;
    }
  }
  layermem_notice("PyTorch has run at more than 2,000,000 lines; further ones are counted as (other sites)");
  return other_lines;
} catch (const std::bad_alloc&) {
  return 0;
}

[[gnu::noinline]] std::uint32_t define_site(LinesId id, const char* operator_name) {
  layermem_site site{sizeof site, nullptr, 0, nullptr, operator_name, nullptr, 0, nullptr};
  if (const Locked locked; locked) {
    std::tie(site.file, site.line, site.function) = line_table.by_id[id].first;
    std::tie(site.own_file, site.own_line, site.own_function) = line_table.by_id[id].second;
  } else {
    return 0;
  }
  return layermem_define_site(&site);
}

}  // namespace

void follow_lines(const python::FrameReader* reader) {
  if (reader == nullptr) return;
  // All its pages are touched now, or they would look like a slow leak of the job's.
  for (auto& entry : lines_by_node) entry.store(0, std::memory_order_relaxed);
  frame_reader = reader;
}

void leave_lines() {
  frame_reader = nullptr;
  for (int tries = 0; tries < 1000 && frame_readings > 0; ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

void forget_other_threads_readings() { frame_readings = 0; }

const void* innermost_frame() {
  const Reading reading;
  const python::FrameReader* reader = frame_reader;
  return reader == nullptr ? nullptr : reader->innermost_frame();
}

LinesId current_lines(const RunningNode& node, const void* inner) {
  if (running_graph.lines != 0) return running_graph.lines;
  if (node.lines != 0 && !node.has_lines_inside) return node.lines;
  const Reading reading;
  const python::FrameReader* reader = frame_reader;
  if (reader == nullptr) return 0;
  python::Places places;
  reader->find(inner, node.frame, &places);
  if (places.site.code == nullptr || (places.is_internal && node.lines != 0)) return node.lines;

  const auto code = [](const python::Place& place) { return reinterpret_cast<std::uintptr_t>(place.code); };
  const auto rest = [](const python::Place& place) { return std::uint64_t{place.generation} << 32U | place.offset; };
  const std::array<std::uint64_t, 5> key{code(places.site), rest(places.site), code(places.own_site),
                                         rest(places.own_site), node.lines};
  LinesId lines = lines_by_places.find(key);
  const auto make = [&] { return Lines{intern_line(*reader, places.site), intern_line(*reader, places.own_site)}; };
  if (lines == 0) lines_by_places.put(key, lines = intern_lines(make, node.lines));
  return lines;
}

LinesId define_lines(const layermem_site& site) {
  const auto line = [](const char* file, std::uint32_t number, const char* function) {
    return file == nullptr ? Line{} : Line{intern_text(file), number, intern_text(function)};
  };
  const auto make = [&] {
    return Lines{line(site.file, site.line, site.function), line(site.own_file, site.own_line, site.own_function)};
  };
  return intern_lines(make, 0);
}

LinesId lines_within(LinesId lines, LinesId outer) {
  if (lines == 0 || outer == 0) return lines;
  const std::array<std::uint64_t, 5> key{0, lines, 0, 0, outer};
  LinesId both = lines_by_places.find(key);
  if (both == 0) lines_by_places.put(key, both = intern_lines([&] { return line_table.by_id[lines]; }, outer));
  return both;
}

std::uint32_t site_of(LinesId lines, const char* operator_name) {
  if (lines == 0 && operator_name == nullptr) return 0;
  const std::array<std::uint64_t, 2> key{lines,
                                         operator_name == nullptr ? 0 : std::hash<std::string_view>()(operator_name)};
  std::uint32_t site = sites_by_lines.find(key);
  if (site == 0) sites_by_lines.put(key, site = define_site(lines, operator_name));
  return site;
}

void set_lines_of_nodes(std::uint64_t first, std::uint64_t end, LinesId lines) {
  if (first == end || lines == 0) return;
  const std::uint64_t thread = at::RecordFunction::currentThreadId();
  for (std::uint64_t number = first; number < end; ++number) {
    const std::uint64_t position = node_position(thread, number);
    lines_by_node[position % most_nodes].store(std::uint64_t{node_tag(position)} << 32U | lines,
                                               std::memory_order_relaxed);
  }
}

LinesId lines_of_node(std::uint64_t thread, std::uint64_t sequence_number) {
  const std::uint64_t position = node_position(thread, sequence_number);
  const std::uint64_t entry = lines_by_node[position % most_nodes].load(std::memory_order_relaxed);
  return entry >> 32U == node_tag(position) ? static_cast<LinesId>(entry) : 0;
}

void set_lines_of_accumulator(const void* node, LinesId lines) {
  lines_by_accumulator.put({reinterpret_cast<std::uintptr_t>(node)}, lines);
}

LinesId lines_of_accumulator(const void* node) {
  return lines_by_accumulator.find({reinterpret_cast<std::uintptr_t>(node)});
}

}  // namespace layermem::libtorch
