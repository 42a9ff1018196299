// Trains a 3D CNN whose volumes are split over MPI ranks. Run it under `layermem run --malloc`.
#include "model.hpp"
#include "options.hpp"
#include "profiler.hpp"

#include <layermem/mpi.h>

#include <cstdio>
#include <fstream>

namespace {

using namespace distconv;

void train(const Options& options) {
  Model model(options.grid, options.size, options.batch, options.blocks,
              options.profile ? std::make_unique<Profiler>() : std::make_unique<Hooks>());
  const bool prints = options.grid.rank == 0;
  model.hooks().on_epoch_begin();
  for (int step = 1; step <= options.steps; ++step) {
    const float loss = model.step();
    if (prints) std::printf("step %d  loss %.9g\n", step, loss);
  }
  model.hooks().on_epoch_end();
  if (options.validate != 0) {
    Model copy = model;
    for (int batch = 1; batch <= options.validate; ++batch) {
      const float loss = copy.evaluate();
      if (prints) std::printf("validation %d  loss %.9g\n", batch, loss);
    }
  }
  if (prints && !options.dump.empty()) {
    std::ofstream file(options.dump, std::ios::binary);
    model.dump(file);
    if (!file.flush()) throw std::runtime_error(options.dump + ": cannot write");
  }
}

int run(std::span<char*> arguments) {
  int rank = 0, ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  try {
    const Options options = parse_options(arguments, rank, ranks);
    layermem_mpi_set_rank(MPI_COMM_WORLD);
    layermem::tag("grid", name_of(options.grid));
    layermem::tag("size", std::to_string(options.size));
    layermem::tag("batch", std::to_string(options.batch));
    train(options);
    if (!options.profile || options.report == "none") return 0;
    return layermem_mpi_report(MPI_COMM_WORLD, options.report.c_str(), stdout) == 0 ? 0 : 1;
  } catch (const std::invalid_argument& error) {
    if (rank == 0) std::fprintf(stderr, "distconv: %s\n", error.what());
    return 2;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "distconv: rank %d: %s\n", rank, error.what());
    return MPI_Abort(MPI_COMM_WORLD, 1);
  }
}

}  // namespace

int main(int argc, char** argv) {
  int threads = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &threads);
  const int status = run({argv + 1, argv + argc});
  MPI_Finalize();
  return status;
}
