// The subcommands. Each returns the exit status, or throws Error.
#pragma once

#include "cli/progress.hpp"
#include "render/formats.hpp"
#include "support/range_options.hpp"

#include <array>
#include <optional>
#include <string>
#include <vector>

namespace layermem::cli {

struct RunArguments {
  std::string output, target;
  bool malloc = false;
  bool nvtx = false, energy = false;
  std::optional<int> log_every;
  bool no_sites = false;
  std::optional<bool> cupti;
  std::optional<std::string> min_block, layers_from;
  std::array<std::vector<std::string>, range_options.size()> range_patterns;
  std::vector<std::string> tags, loggers, command;
};

/// Returns only by throwing: this process becomes the command.
int run(const RunArguments& arguments);

struct ReportArguments {
  std::string path, format, output;
  ReportOptions options;
  bool top_was_given = false, watch = false;
};

int report(ReportArguments arguments);
/// Reports again and again, until no rank is running.
int watch(ReportArguments arguments);

struct DiffArguments {
  std::string before, after;
  std::optional<std::string> fail_above;
  ReportArguments common;
};

int diff(DiffArguments arguments);

struct PlanArguments {
  std::vector<std::string> runs;
  PlanOptions question;
  WhatIfs what_ifs;
  std::vector<std::string> only;  // for advise
  ReportArguments common;
};

int plan(PlanArguments arguments);
int advise(PlanArguments arguments);

/// Checks the output, and gives the format, colour and width their defaults.
void choose_output(ReportArguments& arguments);
analysis::Merged load(const std::string& path, const ReportOptions& options, Progress& progress);
/// To standard output if `path` is empty.
void write_report(const std::string& text, const std::string& path);
/// As it is made. Warnings and findings go to standard error if the format has no place for them.
void write_report(const analysis::Merged& merged, const ReportArguments& arguments, std::optional<Progress>& progress);
/// Whether it is one that takes escape sequences.
bool is_terminal(int descriptor);
bool wants_color(int descriptor);
/// COLUMNS, or else the width of its terminal, or else 0.
int columns_of(int descriptor);

int doctor();

/// Where a library of layermem's should be.
std::filesystem::path library_path(const char* name);

}  // namespace layermem::cli
