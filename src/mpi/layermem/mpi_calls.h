/* Not for programs to name: how <layermem/mpi.h> lends the program's own MPI to liblayermem_mpi, which links none. */
#ifndef LAYERMEM_MPI_CALLS_H
#define LAYERMEM_MPI_CALLS_H

#include <layermem/layermem.h>

#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif

/* An MPI_Comm, which is a pointer in Open MPI and a number in MPICH. */
typedef uintptr_t layermem_mpi_comm;

typedef LAYERMEM_ENUM{LAYERMEM_OTHER_MPI, LAYERMEM_OPEN_MPI, LAYERMEM_MPICH} layermem_mpi_family;

typedef struct layermem_mpi_calls {
  layermem_mpi_family family; /* of the mpi.h that these were compiled with */
  layermem_mpi_comm world, null;
  int (*get_library_version)(char* text, int* length);
  int (*initialized)(int* flag);
  int (*finalized)(int* flag);
  void (*place)(layermem_mpi_comm communicator, int* rank, int* size);
  layermem_mpi_comm (*duplicate)(layermem_mpi_comm communicator);
  void (*release)(layermem_mpi_comm communicator);
  int (*minimum)(layermem_mpi_comm communicator, int value);
  void (*send)(layermem_mpi_comm communicator, int to, const void* data, int bytes);
  void (*receive)(layermem_mpi_comm communicator, int from, void* data, int bytes);
} layermem_mpi_calls;

LAYERMEM_API void layermem_mpi_set_rank_with(const layermem_mpi_calls* mpi, layermem_mpi_comm communicator);
LAYERMEM_API int layermem_mpi_report_with(const layermem_mpi_calls* mpi, layermem_mpi_comm communicator,
                                          const char* format, FILE* stream);

#ifdef __cplusplus
}

#include <layermem/report.hpp>

namespace layermem::mpi {
LAYERMEM_API std::optional<Report> report_with(const layermem_mpi_calls& mpi, layermem_mpi_comm communicator,
                                               const ReportOptions& options);
}
#endif

#endif
