// What liblayermem asks of liblayermem_report, which it loads when a program first wants a report. So a job that only
// records never loads the planner or the formats. Functions throw Error.
#pragma once

#include "api/released.hpp"

#include <atomic>

namespace layermem::detail {

/// See Report.
class ReportBody {
 public:
  virtual ~ReportBody() = default;

  [[nodiscard]] virtual std::unique_ptr<ReportBody> copy() const = 0;
  virtual void merge(ReportBody& other) = 0;
  [[nodiscard]] virtual std::string serialize() const = 0;
  [[nodiscard]] virtual const std::vector<RankFigures>& ranks() const = 0;
  [[nodiscard]] virtual std::vector<Finding> findings() const = 0;
  [[nodiscard]] virtual const std::vector<released::RankFigures>& released_ranks() const = 0;
  [[nodiscard]] virtual std::vector<Advice> advice() const = 0;
  [[nodiscard]] virtual bool fits() const = 0;
  [[nodiscard]] virtual std::vector<std::string> warnings() const = 0;
  [[nodiscard]] virtual std::string render(std::string_view format) const = 0;
  [[nodiscard]] virtual Diff diff(const ReportBody& after, const std::optional<std::string>& fail_above) const = 0;
};

struct ReportLibrary {
  using Body = std::unique_ptr<ReportBody>;

  /// A hash of these headers. An upgrade may replace one library while a job has the other loaded.
  const char* build;
  /// Its counts of its own I/O.
  std::atomic<std::uint64_t>*bytes_read, *bytes_written;
  Body (*load)(const std::filesystem::path& path, const ReportOptions& options);
  /// `saved_state` is encoded. It is empty if the rank has recorded nothing.
  Body (*of_rank)(int rank, std::string_view saved_state, const ReportOptions& options);
  Body (*plan)(const std::vector<std::filesystem::path>& runs, const PlanOptions& question,
               const ReportOptions& options, const WhatIfs& what_ifs);
  Body (*advise)(const std::vector<std::filesystem::path>& runs, const AdviseOptions& question,
                 const ReportOptions& options);
  Body (*deserialize)(std::string_view bytes);
  /// Its `brief` and `pictures` are the least that the format needs.
  ReportOptions (*options_for)(std::string_view format);
};

}  // namespace layermem::detail
