// The subcommands. Each returns the exit status, or throws Error.
#pragma once

#include <layermem/report.hpp>

#include <optional>
#include <string>
#include <vector>

namespace layermem::cli {

struct RunArguments {
  std::string output, target;
  bool malloc = false;
  bool nvtx = false;
  std::optional<bool> cupti;
  std::optional<std::string> min_block;
  std::vector<std::string> tags, command;
};

int run(const RunArguments& arguments);

struct ReportArguments {
  std::string path, format, output;
  ReportOptions options;
  bool top_was_given = false;
};

int report(ReportArguments arguments);

int doctor();

/// Prints its lines. Returns false if something that should work here does not.
bool doctor_cuda();

/// Where a library of layermem's should be.
std::filesystem::path library_path(const char* name);

}  // namespace layermem::cli
