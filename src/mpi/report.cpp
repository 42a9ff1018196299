// Merges the ranks' reports up a binomial tree: log2(ranks) rounds, in which each rank sends once.
#include <layermem/mpi_calls.h>
#include <layermem/layermem.hpp>

#include "mpi/family.hpp"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <utility>

namespace layermem::mpi {
namespace {

constexpr std::size_t most_bytes_of_a_message = 1U << 30U;  // MPI's counts are ints

constinit std::atomic<bool> rank_is_set = false;

using Mpi = layermem_mpi_calls;

void check_family(const Mpi& mpi) {
  const layermem_mpi_family jobs = family_of(mpi.get_library_version);
  if (jobs == mpi.family || jobs == LAYERMEM_OTHER_MPI || mpi.family == LAYERMEM_OTHER_MPI) return;
  throw Error(std::string("the code that calls layermem was compiled for ") +
              (jobs == LAYERMEM_MPICH ? "Open MPI, and the job uses MPICH or a relative"
                                      : "MPICH or a relative, and the job uses Open MPI") +
              "; compile it with the job's mpicc. The files still merge with layermem report");
}

void check_running(const Mpi& mpi) {
  check_family(mpi);
  int initialized = 0, finalized = 0;
  mpi.initialized(&initialized);
  mpi.finalized(&finalized);
  if (initialized == 0 || finalized != 0) throw Error("MPI is not running; the files still merge with layermem report");
}

struct Place {
  int rank = 0, size = 0;
};

Place place_in(const Mpi& mpi, layermem_mpi_comm communicator) {
  Place place;
  mpi.place(communicator, &place.rank, &place.size);
  return place;
}

/// Under another MPI's launcher, every process is rank 0 of a world of its own. Only the launcher tells them apart.
bool has_foreign_launcher(const Mpi& mpi) {
  const bool is_open_mpi = mpi.family == LAYERMEM_OPEN_MPI;
  const char* const started = std::getenv(is_open_mpi ? "PMI_SIZE" : "OMPI_COMM_WORLD_SIZE");
  const bool has_own = std::getenv(is_open_mpi ? "OMPI_COMM_WORLD_RANK" : "PMI_RANK") != nullptr;
  return !has_own && started != nullptr && std::strtol(started, nullptr, 10) > 1 && place_in(mpi, mpi.world).size == 1;
}

void set_rank(const Mpi& mpi, layermem_mpi_comm communicator) {
  if (has_foreign_launcher(mpi)) {
    layermem_warn(
        "the launcher started several ranks, but MPI_COMM_WORLD has one; use the mpirun of the MPI that the program "
        "was built with. The files keep the launcher's ranks");
  } else {
    const auto [rank, size] = place_in(mpi, communicator);
    layermem_set_rank(rank, size);
  }
  rank_is_set = true;
}

/// Bytes that are not the job's. MPI's own buffers outlive a call, so MPI is never called in a pause.
class Message {
 public:
  template <class Make>
  explicit Message(const Make& make) {
    const Pause pause;
    bytes = make();
  }
  ~Message() {
    const Pause pause;
    std::string().swap(bytes);
  }
  Message(const Message&) = delete;
  Message& operator=(const Message&) = delete;

  std::string bytes;
};

int part_from(std::size_t at, std::size_t size) {
  return static_cast<int>(std::min(size - at, most_bytes_of_a_message));
}

void send(const Mpi& mpi, layermem_mpi_comm tree, int to, const Report& report) {
  const Message message([&] { return report.serialize(); });
  const std::uint64_t size = message.bytes.size();
  mpi.send(tree, to, &size, sizeof size);
  for (std::size_t at = 0; at < size; at += most_bytes_of_a_message) {
    mpi.send(tree, to, &message.bytes[at], part_from(at, size));
  }
}

Report receive(const Mpi& mpi, layermem_mpi_comm tree, int from) {
  std::uint64_t size = 0;
  mpi.receive(tree, from, &size, sizeof size);
  Message message([&] { return std::string(size, '\0'); });
  for (std::size_t at = 0; at < size; at += most_bytes_of_a_message) {
    mpi.receive(tree, from, &message.bytes[at], part_from(at, size));
  }
  return Report::deserialize(message.bytes);
}

template <class Options>
std::optional<Report> gather(const Mpi& mpi, layermem_mpi_comm communicator, const Options& options) {
  check_running(mpi);
  if (communicator == mpi.null) return std::nullopt;
  if (!rank_is_set) set_rank(mpi, mpi.world);
  // If one rank cannot make its report, none must wait for it.
  std::optional<Report> merged;
  std::exception_ptr failure;
  try {
    merged = Report::current(options());
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  const int is_made = mpi.minimum(communicator, merged ? 1 : 0);
  if (!merged) std::rethrow_exception(failure);
  if (is_made == 0) throw Error("another rank could not make its report; the files still merge with layermem report");

  // A communicator of its own, so that no receive of the job's can take these messages.
  const layermem_mpi_comm tree = mpi.duplicate(communicator);
  const auto [rank, size] = place_in(mpi, tree);
  int distance = 1;
  for (; distance < size && (rank & distance) == 0; distance *= 2) {
    if (rank + distance < size) merged->merge(receive(mpi, tree, rank + distance));
  }
  if (rank != 0) send(mpi, tree, rank - distance, *merged);
  mpi.release(tree);
  return rank == 0 ? std::move(merged) : std::nullopt;
}

}  // namespace

std::optional<Report> report_with(const Mpi& mpi, layermem_mpi_comm communicator, const ReportOptions& options) {
  return gather(mpi, communicator, [&] { return options; });
}

}  // namespace layermem::mpi

void layermem_mpi_set_rank_with(const layermem_mpi_calls* mpi, layermem_mpi_comm communicator) try {
  layermem::mpi::check_running(*mpi);
  if (communicator != mpi->null) layermem::mpi::set_rank(*mpi, communicator);
} catch (const std::exception& error) {
  layermem_warn(error.what());
}

int layermem_mpi_report_with(const layermem_mpi_calls* mpi, layermem_mpi_comm communicator, const char* format,
                             FILE* stream) try {
  if (format == nullptr) format = "text";
  if (stream == nullptr) stream = stdout;
  // No colour: mpirun gives ranks a terminal even when its own output goes to a file.
  const std::optional<layermem::Report> report = layermem::mpi::gather(*mpi, communicator, [&] {
    return layermem::ReportOptions{.brief = layermem::is_brief_format(format),
                                   .pictures = layermem::needs_pictures(format)};
  });
  if (!report) return 0;
  const layermem::mpi::Message text([&] { return report->render(format); });
  if (std::fputs(text.bytes.c_str(), stream) < 0 || std::fflush(stream) != 0) {
    throw layermem::Error("the report could not be written");
  }
  return 0;
} catch (const std::exception& error) {
  layermem_warn(error.what());
  return -1;
}
