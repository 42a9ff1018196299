// Rank r of the launcher holds r + 1 MiB. It calls each function of the MPI component, and writes what they gave to
// the file `rank-r`: collective [reversed]. It is compiled for each MPI, and against a release's headers too.
// Unless it reverses the ranks, it passes no handle to MPI, so it survives on an MPI that it was not compiled for.
#include <layermem/mpi.h>
#include <layermem/layermem.hpp>

#include <cstdlib>
#include <fstream>
#include <string>

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const char* const hydra = std::getenv("PMI_RANK");
  const int rank = std::stoi(hydra != nullptr ? hydra : std::getenv("OMPI_COMM_WORLD_RANK"));
  MPI_Comm communicator = MPI_COMM_WORLD;
  if (argc > 1) MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &communicator);
  layermem_mpi_set_rank(communicator);

  layermem_start(nullptr);
  layermem_on_alloc(LAYERMEM_HOST, &rank, std::size_t{1 << 20} * (rank + 1));
  layermem_end_step();
  layermem_stop();

  std::ofstream out("rank-" + std::to_string(rank));
  out << layermem_mpi_report(communicator, "text", nullptr);
  try {
    if (const auto report = layermem::mpi::report(communicator)) {
      for (const auto& each : report->ranks()) out << ' ' << each.rank << ':' << (each.spaces.at(0).peak_bytes >> 20);
    }
  } catch (const layermem::Error& error) {
    out << ' ' << error.what();
  }
  return MPI_Finalize();
}
