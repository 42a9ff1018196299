// The symbols of release 0.1, whose header compiled no MPI calls into a program. These find the job's MPI at run time.
#include "api/released.hpp"

#include <layermem/layermem.hpp>

#include "mpi/family.hpp"

#include <dlfcn.h>

namespace layermem::mpi {
namespace {

void* symbol(const char* name) {
  void* const found = dlsym(RTLD_DEFAULT, name);
  if (found == nullptr) {
    throw Error(std::string("the job's MPI has no ") + name +
                "; compile the program again with this layermem's mpi.h. The files still merge with layermem report");
  }
  return found;
}

template <class... Arguments>
int call(const char* name, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(symbol(name))(arguments...);
}

struct OpenMpi {
  using Handle = std::uintptr_t;
  static constexpr layermem_mpi_family family = LAYERMEM_OPEN_MPI;
  static Handle object(const char* name) { return reinterpret_cast<Handle>(symbol(name)); }
  Handle world = object("ompi_mpi_comm_world"), null = object("ompi_mpi_comm_null"), byte = object("ompi_mpi_byte"),
         integer = object("ompi_mpi_int"), minimum = object("ompi_mpi_op_min");
  static constexpr std::uintptr_t no_status = 0;
};

/// MPICH's ABI fixes these numbers.
struct Mpich {
  using Handle = std::uint32_t;
  static constexpr layermem_mpi_family family = LAYERMEM_MPICH;
  static constexpr Handle world = 0x44000000, self = 0x44000001, null = 0x04000000;
  static constexpr Handle byte = 0x4c00010d, integer = 0x4c000405, minimum = 0x58000002;
  static constexpr std::uintptr_t no_status = 1;
};

struct Communicator {
  layermem_mpi_calls mpi;
  layermem_mpi_comm handle;
};

/// Of the register that held `argument`, only a handle's own bits are defined.
template <class Abi>
Communicator communicator_in(std::uintptr_t argument) {
  using Handle = typename Abi::Handle;
  using Comm = layermem_mpi_comm;
  static const Abi abi;
  const layermem_mpi_calls calls{
      .family = Abi::family,
      .world = abi.world,
      .null = abi.null,
      .get_library_version = [](char* text, int* length) { return call("MPI_Get_library_version", text, length); },
      .initialized = [](int* flag) { return call("MPI_Initialized", flag); },
      .finalized = [](int* flag) { return call("MPI_Finalized", flag); },
      .place =
          [](Comm communicator, int* rank, int* size) {
            call("MPI_Comm_rank", static_cast<Handle>(communicator), rank);
            call("MPI_Comm_size", static_cast<Handle>(communicator), size);
          },
      .duplicate = [](Comm communicator) -> Comm {
        Handle copy = abi.null;
        call("MPI_Comm_dup", static_cast<Handle>(communicator), &copy);
        return copy;
      },
      .release =
          [](Comm communicator) {
            auto handle = static_cast<Handle>(communicator);
            call("MPI_Comm_free", &handle);
          },
      .minimum =
          [](Comm communicator, int value) {
            int least = 0;
            call("MPI_Allreduce", &value, &least, 1, abi.integer, abi.minimum, static_cast<Handle>(communicator));
            return least;
          },
      .send = [](Comm communicator, int to, const void* data,
                 int bytes) { call("MPI_Send", data, bytes, abi.byte, to, 0, static_cast<Handle>(communicator)); },
      .receive =
          [](Comm communicator, int from, void* data, int bytes) {
            call("MPI_Recv", data, bytes, abi.byte, from, 0, static_cast<Handle>(communicator), abi.no_status);
          }};
  return {calls, static_cast<Handle>(argument)};
}

/// A C function's name does not say which MPI its caller was compiled for. If that is not the job's, the caller can
/// have made no communicator, so it passes a predefined one.
Communicator callers_communicator(std::uintptr_t argument) {
  for (const char* name : {"ompi_mpi_comm_world", "ompi_mpi_comm_self", "ompi_mpi_comm_null"}) {
    const void* const object = dlsym(RTLD_DEFAULT, name);
    if (object != nullptr && object == reinterpret_cast<void*>(argument)) return communicator_in<OpenMpi>(argument);
  }
  for (const Mpich::Handle number : {Mpich::world, Mpich::self, Mpich::null}) {
    if (number == static_cast<Mpich::Handle>(argument)) return communicator_in<Mpich>(argument);
  }
  const auto version = reinterpret_cast<int (*)(char*, int*)>(symbol("MPI_Get_library_version"));
  return family_of(version) == LAYERMEM_MPICH ? communicator_in<Mpich>(argument) : communicator_in<OpenMpi>(argument);
}

}  // namespace

LAYERMEM_API std::optional<Report> open_mpi_report(
    std::uintptr_t communicator,
    const released::ReportOptions& options) asm("_ZN8layermem3mpi6reportEP19ompi_communicator_tRKNS_13ReportOptionsE");
std::optional<Report> open_mpi_report(std::uintptr_t communicator, const released::ReportOptions& options) {
  const auto [mpi, handle] = communicator_in<OpenMpi>(communicator);
  return report_with(mpi, handle, options.today());
}

LAYERMEM_API std::optional<Report> mpich_report(std::uint32_t communicator, const released::ReportOptions& options) asm(
    "_ZN8layermem3mpi6reportEiRKNS_13ReportOptionsE");
std::optional<Report> mpich_report(std::uint32_t communicator, const released::ReportOptions& options) {
  const auto [mpi, handle] = communicator_in<Mpich>(communicator);
  return report_with(mpi, handle, options.today());
}

}  // namespace layermem::mpi

extern "C" LAYERMEM_API void layermem_mpi_set_rank(std::uintptr_t communicator) try {
  const auto [mpi, handle] = layermem::mpi::callers_communicator(communicator);
  layermem_mpi_set_rank_with(&mpi, handle);
} catch (const std::exception& error) {
  layermem_warn(error.what());
}

extern "C" LAYERMEM_API int layermem_mpi_report(std::uintptr_t communicator, const char* format, FILE* stream) try {
  const auto [mpi, handle] = layermem::mpi::callers_communicator(communicator);
  return layermem_mpi_report_with(&mpi, handle, format, stream);
} catch (const std::exception& error) {
  layermem_warn(error.what());
  return -1;
}
