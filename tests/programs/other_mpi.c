/* A job on MPICH, whose handles are numbers, that calls the component as built for Open MPI. */
#include <stdio.h>

/* NOLINTBEGIN(readability-identifier-naming) */
int MPI_Init(int* argc, char*** argv);
int MPI_Finalize(void);
/* NOLINTEND(readability-identifier-naming) */
void layermem_mpi_set_rank(int communicator);
int layermem_mpi_report(int communicator, const char* format, FILE* stream);

int main(int argc, char** argv) {
  const int world = 0x44000000;
  MPI_Init(&argc, &argv);
  layermem_mpi_set_rank(world);
  printf("%d\n", layermem_mpi_report(world, NULL, NULL));
  return MPI_Finalize();
}
