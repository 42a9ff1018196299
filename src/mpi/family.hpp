// Which MPI a job runs on. Open MPI's handles are pointers and MPICH's are numbers, so a call with the other's aborts.
#pragma once

#include <layermem/mpi_calls.h>

#include <array>
#include <string_view>

namespace layermem::mpi {

/// MPI_Get_library_version takes no handle, and may be called at any time.
inline layermem_mpi_family family_of(int (*get_library_version)(char*, int*)) {
  std::array<char, 16384> version{};  // longer than either's
  int length = 0;
  get_library_version(version.data(), &length);
  const std::string_view text = version.data();
  if (text.starts_with("Open MPI")) return LAYERMEM_OPEN_MPI;
  const bool is_mpich = text.find("MPICH") != text.npos || text.starts_with("Intel") || text.starts_with("MVAPICH");
  return is_mpich ? LAYERMEM_MPICH : LAYERMEM_OTHER_MPI;
}

}  // namespace layermem::mpi
