#include "import/ranks.hpp"

#include "support/text.hpp"

#include <layermem/report.hpp>

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <charconv>

namespace layermem::importing {
namespace {

using Paths = std::vector<std::filesystem::path>;
using RankPaths = std::map<int, std::filesystem::path>;

constexpr int highest_snapshot_rank = 1 << 20;

struct Number {
  int value = -1;        // -1 if it is too large for a rank
  bool is_rank = false;  // it follows that word
};

std::vector<Number> numbers_in(const std::filesystem::path& file) {
  const std::string name = absl::AsciiStrToLower(file.filename().string());
  std::vector<Number> numbers;
  for (std::size_t at = 0; (at = name.find_first_of("0123456789", at)) != std::string::npos;) {
    std::string_view before(name.data(), at);
    before = before.substr(0, before.find_last_not_of("-_=. ") + 1);
    Number& number = numbers.emplace_back();
    at = std::from_chars(name.data() + at, name.data() + name.size(), number.value).ptr - name.data();
    if (number.value > highest_snapshot_rank) number.value = -1;
    number.is_rank = number.value >= 0 && before.ends_with("rank");
  }
  return numbers;
}

RankPaths by_word(const Paths& files) {
  RankPaths ranks;
  for (const std::filesystem::path& file : files) {
    const std::vector<Number> numbers = numbers_in(file);
    const auto rank = std::ranges::find(numbers, true, &Number::is_rank);
    if (rank == numbers.end()) continue;
    if (const auto [other, is_new] = ranks.emplace(rank->value, file); !is_new) {
      throw Error(absl::StrFormat("%s and %s are both of rank %d; name one file, or keep one for each rank in a folder",
                                  other->second.string(), file.filename().string(), rank->value));
    }
  }
  return ranks;
}

/// By a number in the names that counts them from 0.
RankPaths by_count(const Paths& files) {
  for (std::size_t place = 0; place < numbers_in(files.front()).size(); ++place) {
    RankPaths ranks;
    for (const std::filesystem::path& file : files) {
      const std::vector<Number> numbers = numbers_in(file);
      if (place < numbers.size() && numbers[place].value >= 0 && numbers[place].value < std::ssize(files))
        ranks.emplace(numbers[place].value, file);
    }
    if (ranks.size() == files.size()) return ranks;
  }
  throw Error(
      absl::StrFormat("%s: the names of its %d snapshots do not tell their ranks; name one file, or call them "
                      "rank0.pickle, rank1.pickle and so on",
                      files.front().parent_path().string(), files.size()));
}

}  // namespace

profile::RunFiles ranks_of(const Paths& files) {
  profile::RunFiles run{by_word(files)};
  const std::string folder = files.front().parent_path();
  if (run.by_rank.empty() && files.size() == 1) {
    run.by_rank[0] = files.front();
  } else if (run.by_rank.empty()) {
    run.by_rank = by_count(files);
    run.notices.push_back(folder + ": no name says \"rank\", so the numbers in the names are taken for ranks");
  } else if (run.by_rank.size() < files.size()) {
    run.notices.push_back(folder + ": left out " + counted(files.size() - run.by_rank.size(), "pickle") +
                          " with no rank in the name");
  }
  run.world_size = run.by_rank.rbegin()->first + 1;
  for (int rank = 0; rank < run.world_size && files.size() > 1; ++rank) {
    if (!run.by_rank.contains(rank)) run.missing_ranks.push_back(rank);
  }
  return run;
}

}  // namespace layermem::importing
