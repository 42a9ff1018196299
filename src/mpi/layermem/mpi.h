/* The MPI component. Ranks never need each other otherwise: only the collective report communicates.
 * Its MPI calls are compiled here, with the program's own mpi.h, so one install serves every MPI. */
#ifndef LAYERMEM_MPI_H
#define LAYERMEM_MPI_H

#include <layermem/mpi_calls.h>

#include <mpi.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Numbers this process by its rank in `communicator`, whatever the launcher's variables say. It does not communicate.
 */
static __inline__ void layermem_mpi_set_rank(MPI_Comm communicator);

/* Collective. Rank 0 of `communicator` prints the merged report of its members to `stream` (NULL: standard output) in
 * `format` (NULL: text). Call it while recording, or after layermem_stop for the report that the files give.
 * Returns 0, or prints one line to standard error and returns -1. */
static __inline__ int layermem_mpi_report(MPI_Comm communicator, const char* format, FILE* stream);

#ifdef __cplusplus
}

namespace layermem::mpi {

/// Collective, with the same options on every rank. Rank 0 of `communicator` gets the merged report, in which a member
/// that has recorded nothing is a missing rank. Throws Error if MPI is not running or the options make no sense.
static inline std::optional<Report> report(MPI_Comm communicator, const ReportOptions& options = {});

}  // namespace layermem::mpi

extern "C" {
#endif

/* The rest is not for programs to name. It is all static, so that code which was compiled for another MPI shares none
 * of it. */

static __inline__ void layermem_mpi_place(layermem_mpi_comm communicator, int* rank, int* size) {
  MPI_Comm_rank((MPI_Comm)communicator, rank);
  MPI_Comm_size((MPI_Comm)communicator, size);
}
static __inline__ layermem_mpi_comm layermem_mpi_duplicate(layermem_mpi_comm communicator) {
  MPI_Comm copy = MPI_COMM_NULL;
  MPI_Comm_dup((MPI_Comm)communicator, &copy);
  return (layermem_mpi_comm)copy;
}
static __inline__ void layermem_mpi_release(layermem_mpi_comm communicator) {
  MPI_Comm handle = (MPI_Comm)communicator;
  MPI_Comm_free(&handle);
}
static __inline__ int layermem_mpi_minimum(layermem_mpi_comm communicator, int value) {
  int least = 0;
  MPI_Allreduce(&value, &least, 1, MPI_INT, MPI_MIN, (MPI_Comm)communicator);
  return least;
}
static __inline__ void layermem_mpi_send(layermem_mpi_comm communicator, int to, const void* data, int bytes) {
  MPI_Send(data, bytes, MPI_BYTE, to, 0, (MPI_Comm)communicator);
}
static __inline__ void layermem_mpi_receive(layermem_mpi_comm communicator, int from, void* data, int bytes) {
  MPI_Recv(data, bytes, MPI_BYTE, from, 0, (MPI_Comm)communicator, MPI_STATUS_IGNORE);
}

static __inline__ layermem_mpi_calls layermem_mpi_own_calls(void) {
  const layermem_mpi_calls calls = {
#if defined(OPEN_MPI)
      LAYERMEM_OPEN_MPI,
#elif defined(MPICH_NAME)
      LAYERMEM_MPICH,
#else
      LAYERMEM_OTHER_MPI,
#endif
      (layermem_mpi_comm)MPI_COMM_WORLD,
      (layermem_mpi_comm)MPI_COMM_NULL,
      MPI_Get_library_version,
      MPI_Initialized,
      MPI_Finalized,
      layermem_mpi_place,
      layermem_mpi_duplicate,
      layermem_mpi_release,
      layermem_mpi_minimum,
      layermem_mpi_send,
      layermem_mpi_receive};
  return calls;
}

static __inline__ void layermem_mpi_set_rank(MPI_Comm communicator) {
  const layermem_mpi_calls calls = layermem_mpi_own_calls();
  layermem_mpi_set_rank_with(&calls, (layermem_mpi_comm)communicator);
}

static __inline__ int layermem_mpi_report(MPI_Comm communicator, const char* format, FILE* stream) {
  const layermem_mpi_calls calls = layermem_mpi_own_calls();
  return layermem_mpi_report_with(&calls, (layermem_mpi_comm)communicator, format, stream);
}

#ifdef __cplusplus
}

namespace layermem::mpi {
static inline std::optional<Report> report(MPI_Comm communicator, const ReportOptions& options) {
  return report_with(layermem_mpi_own_calls(), (layermem_mpi_comm)communicator, options);
}
}  // namespace layermem::mpi
#endif

#endif
