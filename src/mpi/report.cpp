// Merges the ranks' reports up a binomial tree: log2(ranks) rounds, in which each rank sends once.
#include <layermem/mpi.h>
#include <layermem/layermem.hpp>

#include "api/released.hpp"

#include <algorithm>
#include <atomic>
#include <utility>

namespace layermem::mpi {
namespace {

constexpr std::size_t most_bytes_of_a_message = 1U << 30U;  // MPI's counts are ints

constinit std::atomic<bool> rank_is_set = false;

/// Open MPI's handles are pointers and MPICH's are numbers, so a call with the other's aborts the job. This one takes
/// no handle.
void check_family() {
#ifdef OPEN_MPI
  constexpr bool is_for_open_mpi = true;
#else
  constexpr bool is_for_open_mpi = false;
#endif
  std::array<char, 16384> version{};  // longer than either's
  int length = 0;
  MPI_Get_library_version(version.data(), &length);
  const std::string_view text = version.data();
  const bool is_open_mpi = text.starts_with("Open MPI");
  const bool is_mpich = text.find("MPICH") != text.npos || text.starts_with("Intel") || text.starts_with("MVAPICH");
  if (is_for_open_mpi ? is_mpich : is_open_mpi) {
    throw Error(
        std::string("liblayermem_mpi is built for ") +
        (is_for_open_mpi ? "Open MPI, and the job uses MPICH or a relative" : "MPICH, and the job uses Open MPI") +
        "; build it with the job's MPI. The files still merge with layermem report");
  }
}

void check_running() {
  check_family();
  int initialized = 0, finalized = 0;
  MPI_Initialized(&initialized);
  MPI_Finalized(&finalized);
  if (initialized == 0 || finalized != 0) throw Error("MPI is not running; the files still merge with layermem report");
}

int rank_in(MPI_Comm communicator) {
  int rank = 0;
  MPI_Comm_rank(communicator, &rank);
  return rank;
}

int size_of(MPI_Comm communicator) {
  int size = 0;
  MPI_Comm_size(communicator, &size);
  return size;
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

void send(const Report& report, int to, MPI_Comm tree) {
  const Message message([&] { return report.serialize(); });
  const std::uint64_t size = message.bytes.size();
  MPI_Send(&size, 1, MPI_UINT64_T, to, 0, tree);
  for (std::size_t at = 0; at < size; at += most_bytes_of_a_message) {
    MPI_Send(&message.bytes[at], static_cast<int>(std::min(size - at, most_bytes_of_a_message)), MPI_BYTE, to, 0, tree);
  }
}

Report receive(int from, MPI_Comm tree) {
  std::uint64_t size = 0;
  MPI_Recv(&size, 1, MPI_UINT64_T, from, 0, tree, MPI_STATUS_IGNORE);
  Message message([&] { return std::string(size, '\0'); });
  for (std::size_t at = 0; at < size; at += most_bytes_of_a_message) {
    MPI_Recv(&message.bytes[at], static_cast<int>(std::min(size - at, most_bytes_of_a_message)), MPI_BYTE, from, 0,
             tree, MPI_STATUS_IGNORE);
  }
  return Report::deserialize(message.bytes);
}

template <class Options>
std::optional<Report> gather(MPI_Comm communicator, const Options& options) {
  check_running();
  if (communicator == MPI_COMM_NULL) return std::nullopt;
  if (!rank_is_set) layermem_mpi_set_rank(MPI_COMM_WORLD);
  // If one rank cannot make its report, none must wait for it.
  std::optional<Report> merged;
  std::exception_ptr failure;
  try {
    merged = Report::current(options());
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  int is_made = merged ? 1 : 0;
  MPI_Allreduce(MPI_IN_PLACE, &is_made, 1, MPI_INT, MPI_MIN, communicator);
  if (!merged) std::rethrow_exception(failure);
  if (is_made == 0) throw Error("another rank could not make its report; the files still merge with layermem report");

  // A communicator of its own, so that no receive of the job's can take these messages.
  MPI_Comm tree = MPI_COMM_NULL;
  MPI_Comm_dup(communicator, &tree);
  const int rank = rank_in(tree), size = size_of(tree);
  int distance = 1;
  for (; distance < size && (rank & distance) == 0; distance *= 2) {
    if (rank + distance < size) merged->merge(receive(rank + distance, tree));
  }
  if (rank != 0) send(*merged, rank - distance, tree);
  MPI_Comm_free(&tree);
  return rank == 0 ? std::move(merged) : std::nullopt;
}

}  // namespace

std::optional<Report> report(MPI_Comm communicator, const ReportOptions& options) {
  return gather(communicator, [&] { return options; });
}

/// The symbol of release 0.1, whose name has MPI's own type.
LAYERMEM_API std::optional<Report> released_report(MPI_Comm communicator, const released::ReportOptions& options)
#ifdef OPEN_MPI
    asm("_ZN8layermem3mpi6reportEP19ompi_communicator_tRKNS_13ReportOptionsE");
#else
    asm("_ZN8layermem3mpi6reportEiRKNS_13ReportOptionsE");
#endif
std::optional<Report> released_report(MPI_Comm communicator, const released::ReportOptions& options) {
  return report(communicator, options.today());
}

}  // namespace layermem::mpi

void layermem_mpi_set_rank(MPI_Comm communicator) try {
  using namespace layermem::mpi;
  check_running();
  if (communicator == MPI_COMM_NULL) return;
  layermem_set_rank(rank_in(communicator), size_of(communicator));
  rank_is_set = true;
} catch (const std::exception& error) {
  layermem_warn(error.what());
}

int layermem_mpi_report(MPI_Comm communicator, const char* format, FILE* stream) try {
  if (format == nullptr) format = "text";
  if (stream == nullptr) stream = stdout;
  // No colour: mpirun gives ranks a terminal even when its own output goes to a file.
  const std::optional<layermem::Report> report = layermem::mpi::gather(communicator, [&] {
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
