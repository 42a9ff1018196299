#include <layermem/report.hpp>

#include "analysis/findings.hpp"
#include "analysis/load.hpp"
#include "analysis/shards.hpp"
#include "plan/plan.hpp"
#include "recorder/recorder.hpp"
#include "render/formats.hpp"
#include "render/text/document.hpp"

namespace layermem {
namespace {

/// Runs `work` as layermem's own. What it returns is still layermem's memory; an Error that it throws is the caller's.
template <class Work>
auto own(Work&& work) {
  if (recorder::this_thread.inside != 0) {
    throw Error("no report can be made from a signal handler that interrupted layermem");
  }
  std::array<char, 4096> message{};
  {
    const recorder::OwnWork own_work;
    try {
      return work();
    } catch (const Error& error) {
      std::string_view(error.what()).copy(message.data(), message.size() - 1);
    }
  }
  throw Error(message.data());
}

/// Returns a copy that is the caller's, so that its allocation is recorded if its free will be.
template <class Work>
auto for_caller(Work&& work) {
  auto value = own(work);
  if (recorder::this_thread.pauses != 0 || !recorder::gate.ring.is_open()) return value;
  auto copy = value;
  own([&] { [[maybe_unused]] const auto gone = std::move(value); });
  return copy;
}

}  // namespace

struct Report::Data {
  analysis::Merged merged;
};

Report::Report(std::unique_ptr<Data> data) : data_(std::move(data)) {}
Report::Report(const Report& other) : data_(own([&] { return std::make_unique<Data>(*other.data_); })) {}
Report::Report(Report&& other) noexcept = default;
Report& Report::operator=(const Report& other) { return *this = Report(other); }

Report& Report::operator=(Report&& other) noexcept {
  data_.swap(other.data_);
  return *this;
}

Report::~Report() {
  const recorder::Inside inside;
  data_.reset();
}

Report Report::load(const std::filesystem::path& path, const ReportOptions& options) {
  return Report(own([&] { return std::make_unique<Data>(Data{analysis::load(path, options)}); }));
}

Report Report::current(const ReportOptions& options) {
  return Report(own([&] {
    recorder::Recorder& recorder = recorder::Recorder::instance();
    std::optional<ledger::SavedState> rank = recorder.summary(options.pictures);
    return std::make_unique<Data>(
        Data{rank ? analysis::merged_from(std::move(rank->figures), options, std::move(rank->steps))
                  : analysis::merged_without(recorder.rank(), options)});
  }));
}

Report Report::plan(const std::vector<std::filesystem::path>& runs, const PlanOptions& question,
                    const ReportOptions& options) {
  return Report(own([&] { return std::make_unique<Data>(Data{planning::plan(runs, question, options)}); }));
}

Report Report::deserialize(std::string_view bytes) {
  return Report(own([&] { return std::make_unique<Data>(Data{wire::decode<analysis::Merged>(bytes)}); }));
}

void Report::merge(Report other) {
  own([&] {
    if (data_->merged.prediction || other.data_->merged.prediction) throw Error("a predicted report cannot be merged");
    analysis::merge(data_->merged, std::move(other.data_->merged));
    analysis::sum_global_shapes(data_->merged);
  });
}

std::string Report::serialize() const {
  return for_caller([&] { return wire::encode(data_->merged); });
}

const std::vector<RankFigures>& Report::ranks() const { return data_->merged.ranks; }

std::vector<Finding> Report::findings() const {
  return for_caller([&] { return analysis::findings(data_->merged); });
}

bool Report::fits() const { return !data_->merged.prediction || data_->merged.prediction->fits(); }

std::vector<std::string> Report::warnings() const {
  return for_caller([&] { return render::warnings_of(data_->merged); });
}

std::string Report::render(std::string_view format) const {
  return for_caller([&] { return render::render(data_->merged, format); });
}

bool is_brief_format(std::string_view format) {
  return own([&] { return render::format_named(format).brief; });
}

bool needs_pictures(std::string_view format) {
  return own([&] { return render::format_named(format).pictures; });
}

}  // namespace layermem
