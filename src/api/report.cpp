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
  return Report(own([&] { return library().plan(runs, question, options); }));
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
std::vector<std::string> Report::warnings() const { return ask(*body_, &ReportBody::warnings); }
std::string Report::render(std::string_view format) const { return ask(*body_, &ReportBody::render, format); }

Diff Diff::of(const Report& before, const Report& after, const std::optional<std::string>& fail_above) {
  return ask(*before.body_, &ReportBody::diff, *after.body_, fail_above);
}

bool is_brief_format(std::string_view format) {
  return own([&] { return library().options_for(format).brief; });
}

bool needs_pictures(std::string_view format) {
  return own([&] { return library().options_for(format).pictures; });
}

}  // namespace layermem
