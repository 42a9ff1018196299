// Reports as values: read from files or taken from this process, merged, and rendered.
#pragma once

#include <layermem/figures.hpp>

#include <filesystem>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

/// Part of the name of each symbol whose structs have changed since a release, so that a program that was built against
/// that release gets the structs that it knows.
#define LAYERMEM_STRUCTS_VERSION [[gnu::abi_tag("v2")]]

namespace layermem {

/// Bad input or a failed file operation. The message names the thing and the cause, on one line.
class LAYERMEM_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The options of `layermem report`; see docs/reference/command-line.md.
struct LAYERMEM_STRUCTS_VERSION ReportOptions {
  std::optional<int> rank;
  std::string space;  ///< Empty: all.
  int depth = 0;      ///< 0: no roll-up.
  int top = 12;       ///< 0: all rows.
  std::string sort;   ///< Empty: by total in tables, and in the model's order in data.
  bool color = false;
  bool brief = false;    ///< Keep only what text and Markdown need, which is far less with many ranks.
  bool now = false;      ///< In text, lead with what the fullest running rank holds now.
  bool pictures = true;  ///< Keep the steps in full, and the rest that only html and trace need.
  bool fold = true;      ///< Show layers whose names differ only in numbers as one row.
  bool full = false;     ///< Add the tables that the default report leaves out.
  int width = 0;         ///< Of text, in columns. 0: 120.
};

/// The options of `layermem plan`, as they are typed there; see docs/reference/command-line.md.
struct PlanOptions {
  std::optional<std::string> set{};     ///< `batch=64`
  std::optional<std::string> vary{};    ///< `batch`
  std::optional<std::string> grid{};    ///< `4x2x2`
  std::optional<std::string> fit{};     ///< `80GiB`
  std::optional<std::string> margin{};  ///< `5%`, which is the default, or `2GiB`
  std::vector<std::string> ignored_tags{};
};

/// The changes that `layermem plan` can replay; see docs/reference/advice.md.
struct WhatIfs {
  std::vector<std::string> checkpoint{};        ///< `Net.blocks.*`
  std::optional<int> chunk_loss{};              ///< The number of chunks.
  std::optional<int> shard_optimizer{};         ///< The number of ranks.
  std::optional<std::string> optimizer_step{};  ///< `foreach`, `single`, `fused` or `in-backward`
  bool peak_only = false;                       ///< Hold the peak alone against `fit`.
  std::optional<std::string> allocator{};       ///< `default`, or settings as in PYTORCH_ALLOC_CONF
};

/// The options of `layermem advise`.
struct AdviseOptions {
  PlanOptions question{};           ///< Without `vary`.
  std::vector<std::string> only{};  ///< Kinds of advice. Empty: all.
  bool peak_only = false;
};

/// One change. Its figures are with all those before it.
struct Advice {
  std::string kind;  ///< `checkpoint`, `chunk_loss`, `optimizer_step`, `shard_optimizer` or `allocator`
  std::string title{};
  std::vector<std::string> layers{};
  Bytes peak_bytes = 0;
  Bytes saves_bytes = 0;                     ///< Beyond those before it. For `allocator`, of cached memory.
  std::optional<double> extra_time_share{};  ///< Of a step, for this change alone. It is an estimate.
  std::string cost{};                        ///< In words.
  std::string how{};                         ///< Python. Empty for another framework.
};

struct Finding {
  std::string kind;
  int rank = 0;
  std::string space, layer;
  Bytes bytes = 0;
  std::string message;
  std::optional<Leak> leak{};                 ///< For the kind `leak`.
  std::optional<std::uint64_t> steps_left{};  ///< An estimate, until a limit is reached.
  std::optional<Site> site{}, own_site{};
  std::string cause{};    ///< `graph`, `view`, `container` or `cycle`. Empty if it is not known.
  std::string kept_by{};  ///< A name in the user's code. Empty likewise.
};

class Report;
namespace detail {
class ReportBody;
struct LAYERMEM_API Released;
}  // namespace detail

/// What changed from one run to another, as `layermem diff` says it.
struct LAYERMEM_API Diff {
  struct Peak {
    std::string space;
    Bytes before_bytes = 0, after_bytes = 0;
    std::optional<Bytes> allowed_bytes{};  ///< By how much the budget lets it grow.
  };

  /// `fail_above` is the budget, such as `5%` or `64MiB`. Brief reports are enough. Throws Error.
  static Diff of(const Report& before, const Report& after, const std::optional<std::string>& fail_above = {});

  /// False if a peak grew by more than the budget, or if there is a budget and a peak may be too low.
  bool passes = true;
  std::vector<Peak> peaks{};            ///< The highest first.
  std::vector<std::string> warnings{};  ///< Why a peak may be too low, and how else the runs differ.
  std::string text{}, markdown{}, json{};
};

/// The memory that a report holds is layermem's own, and is not counted as the job's. Functions throw Error.
class LAYERMEM_API Report {
 public:
  /// `path` is an output directory (its newest run is read), one run's subdirectory, or one profile.
  static Report load(const std::filesystem::path& path, const ReportOptions& options = {});
  /// This process so far, or its last recording if that has stopped. With neither, it is a missing rank.
  static Report current(const ReportOptions& options = {});
  /// The predicted report of a run that has not been made. Each of `runs` is a path as for `load`.
  static Report plan(const std::vector<std::filesystem::path>& runs, const PlanOptions& question,
                     const ReportOptions& options = {});
  /// The same with changes to the job. One run is then enough.
  static Report plan(const std::vector<std::filesystem::path>& runs, const PlanOptions& question,
                     const ReportOptions& options, const WhatIfs& what_ifs);
  /// The plan for the changes that lower the peak most, or with `fit` for the cheapest that are enough.
  static Report advise(const std::vector<std::filesystem::path>& runs, const AdviseOptions& question = {},
                       const ReportOptions& options = {});
  static Report deserialize(std::string_view bytes);

  Report(const Report& other);
  Report(Report&& other) noexcept;
  Report& operator=(const Report& other);
  Report& operator=(Report&& other) noexcept;
  ~Report();

  /// Adds other ranks, taken with the same options. The order of merging does not change the result. A rank that
  /// both have is reported as a warning.
  void merge(Report other);
  [[nodiscard]] std::string serialize() const;

  /// In order of rank. In a brief report they have no spaces. In any other, this brings all their layers into memory.
  LAYERMEM_STRUCTS_VERSION [[nodiscard]] const std::vector<RankFigures>& ranks() const;
  LAYERMEM_STRUCTS_VERSION [[nodiscard]] std::vector<Finding> findings() const;
  /// A plan's changes. For a measured report, those that would lower the peak of its worst rank.
  [[nodiscard]] std::vector<Advice> advice() const;
  /// False only for a plan whose need is over the size that it was to fit, or whose GPU runs out of memory.
  [[nodiscard]] bool fits() const;
  /// Sentences that name the ranks that are missing, dead or still running, and the files that were left out.
  [[nodiscard]] std::vector<std::string> warnings() const;
  /// `format` is text, json, csv, markdown, html, trace, notebook, lbann or death.
  [[nodiscard]] std::string render(std::string_view format = "text") const;

 private:
  friend struct Diff;
  friend struct detail::Released;
  explicit Report(std::unique_ptr<detail::ReportBody> body);
  std::unique_ptr<detail::ReportBody> body_;
};

/// Whether a brief report is enough for `format`. Throws Error if there is no such format.
LAYERMEM_API bool is_brief_format(std::string_view format);
/// Whether `format` needs the option `pictures`. Throws Error likewise.
LAYERMEM_API bool needs_pictures(std::string_view format);

}  // namespace layermem
