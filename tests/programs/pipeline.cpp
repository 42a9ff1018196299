// Rank r holds 10 (r + 1) MiB in a layer of its own, and 1 MiB in a layer that all have. Then it prints the collective
// report: pipeline FORMAT [world|odd|reversed|running|finalized|absent]
#include <layermem/mpi.h>
#include <layermem/layermem.hpp>

#include <string>

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const std::string mode = argc > 2 ? argv[2] : "world";
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm communicator = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, mode == "odd" && rank % 2 == 0 ? MPI_UNDEFINED : 0, mode == "reversed" ? -rank : rank,
                 &communicator);
  if (mode == "reversed") layermem_mpi_set_rank(communicator);

  if (mode != "absent" || rank != 1) layermem_start(nullptr);
  const auto hold = [](const std::string& name, const void* address, std::size_t mib) {
    const layermem::Call call(layermem::Layer(name), layermem::Phase::forward);
    layermem_on_alloc(LAYERMEM_HOST, address, mib << 20U);
  };
  hold("shared", &rank, 1);
  hold("stage" + std::to_string(rank), &mode, std::size_t{10} * (rank + 1));
  layermem::end_step();
  if (mode != "running" && mode != "finalized") layermem_stop();

  // A receive of the job's that would match any message of the report's.
  int received = 0, done = 0;
  MPI_Request request = MPI_REQUEST_NULL;
  if (mode == "world") MPI_Irecv(&received, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, communicator, &request);
  if (mode == "finalized") MPI_Finalize();
  const int status = layermem_mpi_report(communicator, argv[1], nullptr);
  if (mode == "finalized") return status == -1 ? 0 : 1;
  if (mode == "world") {
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    MPI_Cancel(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }
  MPI_Finalize();
  return status == 0 && done == 0 ? 0 : 1;
}
