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

/// Where the malloc source should be: beside the core library, wherever that was installed or moved.
std::filesystem::path malloc_source();

}  // namespace layermem::cli
