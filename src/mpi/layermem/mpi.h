/* The MPI component. Ranks never need each other otherwise: only the collective report communicates. */
#ifndef LAYERMEM_MPI_H
#define LAYERMEM_MPI_H

#include <layermem/layermem.h>

#include <mpi.h>
#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Numbers this process by its rank in `communicator`, whatever the launcher's variables say. It does not communicate.
 */
LAYERMEM_API void layermem_mpi_set_rank(MPI_Comm communicator);

/* Collective. Rank 0 of `communicator` prints the merged report of its members to `stream` (NULL: standard output) in
 * `format` (NULL: text). Call it while recording, or after layermem_stop for the report that the files give.
 * Returns 0, or prints one line to standard error and returns -1. */
LAYERMEM_API int layermem_mpi_report(MPI_Comm communicator, const char* format, FILE* stream);

#ifdef __cplusplus
}

#include <layermem/report.hpp>

namespace layermem::mpi {

/// Collective, with the same options on every rank. Rank 0 of `communicator` gets the merged report, in which a member
/// that has recorded nothing is a missing rank. Throws Error if MPI is not running or the options make no sense.
LAYERMEM_API std::optional<Report> report(MPI_Comm communicator, const ReportOptions& options = {});

}  // namespace layermem::mpi
#endif

#endif
