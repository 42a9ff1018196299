#include <layermem/report.hpp>

#include "api/report_library.hpp"
#include "recorder/recorder.hpp"
#include "support/libraries.hpp"
#include "support/own_io.hpp"

#include <absl/cleanup/cleanup.h>

namespace layermem {

using detail::ReportBody, detail::ReportLibrary;

namespace {

constinit std::atomic<const ReportLibrary*> loaded = nullptr;

/// Runs `work` as layermem's own. What it returns is still layermem's memory; an Error that it throws is the caller's.
template <class Work>
auto own(Work&& work) {
  if (recorder::this_thread.inside != 0) {
    throw Error("no report can be made from a signal handler that interrupted layermem");
  }
  std::array<char, 4096> message{};
  {
    const recorder::OwnWork own_work;
    const absl::Cleanup count_io = [] {
      if (const ReportLibrary* library = loaded) {
        own_bytes_read += library->bytes_read->exchange(0);
        own_bytes_written += library->bytes_written->exchange(0);
      }
    };
    try {
      return work();
    } catch (const Error& error) {
      std::string_view(error.what()).copy(message.data(), message.size() - 1);
    }
  }
  throw Error(message.data());
}

/// Returns a copy that is the caller's, so that its allocation is recorded if its free will be.
auto ask(const ReportBody& body, auto question, const auto&... arguments) {
  auto value = own([&] { return (body.*question)(arguments...); });
  if (recorder::this_thread.pauses != 0 || !recorder::gate.ring.is_open()) return value;
  auto copy = value;
  own([&] { [[maybe_unused]] const auto gone = std::move(value); });
  return copy;
}

/// Call it in `own`. The library stays loaded.
const ReportLibrary& library() {
  if (loaded != nullptr) return *loaded;
  const std::string path = beside(&loaded, report_library_name);
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  const auto* found =
      static_cast<const ReportLibrary*>(handle == nullptr ? nullptr : dlsym(handle, "layermem_report_library"));
  if (found == nullptr || found->build != std::string_view(LAYERMEM_BUILD)) {
    const std::string cause = found == nullptr ? dlerror() : path + " is of another build than the running library";
    clear_loader_error();
    throw Error("no report can be made in this process: " + cause + "; layermem report reads the files");
  }
  loaded = found;
  return *found;
}

}  // namespace

Report::Report(std::unique_ptr<ReportBody> body) : body_(std::move(body)) {}
Report::Report(const Report& other) : body_(own([&] { return other.body_->copy(); })) {}
Report::Report(Report&& other) noexcept = default;
Report& Report::operator=(const Report& other) { return *this = Report(other); }

Report& Report::operator=(Report&& other) noexcept {
  body_.swap(other.body_);
  return *this;
}

Report::~Report() {
  const recorder::OwnWork own_work;
  body_.reset();
}

Report Report::load(const std::filesystem::path& path, const ReportOptions& options) {
  return Report(own([&] { return library().load(path, options); }));
}

Report Report::current(const ReportOptions& options) {
  return Report(own([&] {
    recorder::Recorder& recorder = recorder::Recorder::instance();
    const std::optional<ledger::SavedState> state = recorder.summary(options.pictures);
    return library().of_rank(recorder.rank(), state ? wire::encode(*state) : "", options);
  }));
}

Report Report::plan(const std::vector<std::filesystem::path>& runs, const PlanOptions& question,
                    const ReportOptions& options) {
  return plan(runs, question, options, {});
}

Report Report::plan(const std::vector<std::filesystem::path>& runs, const PlanOptions& question,
                    const ReportOptions& options, const WhatIfs& what_ifs) {
  return Report(own([&] { return library().plan(runs, question, options, what_ifs); }));
}

Report Report::advise(const std::vector<std::filesystem::path>& runs, const AdviseOptions& question,
                      const ReportOptions& options) {
  return Report(own([&] { return library().advise(runs, question, options); }));
}

Report Report::deserialize(std::string_view bytes) {
  return Report(own([&] { return library().deserialize(bytes); }));
}

void Report::merge(Report other) {
  own([&] { body_->merge(*other.body_); });
}

const std::vector<RankFigures>& Report::ranks() const {
  return *own([&] { return &body_->ranks(); });
}

bool Report::fits() const { return body_->fits(); }
std::string Report::serialize() const { return ask(*body_, &ReportBody::serialize); }
std::vector<Finding> Report::findings() const { return ask(*body_, &ReportBody::findings); }
std::vector<Advice> Report::advice() const { return ask(*body_, &ReportBody::advice); }
std::vector<std::string> Report::warnings() const { return ask(*body_, &ReportBody::warnings); }
std::string Report::render(std::string_view format) const { return ask(*body_, &ReportBody::render, format); }

Diff Diff::of(const Report& before, const Report& after, const std::optional<std::string>& fail_above) {
  return ask(*before.body_, &ReportBody::diff, *after.body_, fail_above);
}

// The symbols of release 0.1.
struct LAYERMEM_API detail::Released {
  using Path = std::filesystem::path;
  static Report load(const Path& path, const released::ReportOptions& options) asm(
      "_ZN8layermem6Report4loadERKNSt10filesystem7__cxx114pathERKNS_13ReportOptionsE");
  static Report current(const released::ReportOptions& options) asm(
      "_ZN8layermem6Report7currentERKNS_13ReportOptionsE");
  static Report
  plan(const std::vector<Path>& runs, const PlanOptions& question, const released::ReportOptions& options) asm(
      "_ZN8layermem6Report4planERKSt6vectorINSt10filesystem7__cxx114pathESaIS4_EERKNS_11PlanOptionsERKNS_"
      "13ReportOptionsE");
  static const std::vector<released::RankFigures>& ranks(const Report& report) asm("_ZNK8layermem6Report5ranksEv");
  static std::vector<released::Finding> findings(const Report& report) asm("_ZNK8layermem6Report8findingsEv");
};

Report detail::Released::load(const Path& path, const released::ReportOptions& options) {
  return Report::load(path, options.today());
}
Report detail::Released::current(const released::ReportOptions& options) { return Report::current(options.today()); }
Report detail::Released::plan(const std::vector<Path>& runs, const PlanOptions& question,
                              const released::ReportOptions& options) {
  return Report::plan(runs, question, options.today());
}

const std::vector<released::RankFigures>& detail::Released::ranks(const Report& report) {
  return *own([&] { return &report.body_->released_ranks(); });
}

std::vector<released::Finding> detail::Released::findings(const Report& report) {
  std::vector<Finding> today = report.findings();
  std::vector<released::Finding> findings(today.size());
  for (std::size_t i = 0; Finding & each : today) {
    released::Finding& finding =
        findings[i++] = {std::move(each.kind),    each.rank, std::move(each.space), std::move(each.layer), each.bytes,
                         std::move(each.message), {},        each.steps_left};
    if (auto& leak = each.leak)
      finding.leak = {std::move(leak->layer), leak->role, leak->bytes, leak->bytes_per_step, leak->first_step};
  }
  return findings;
}

bool is_brief_format(std::string_view format) {
  return own([&] { return library().options_for(format).brief; });
}

bool needs_pictures(std::string_view format) {
  return own([&] { return library().options_for(format).pictures; });
}

}  // namespace layermem
