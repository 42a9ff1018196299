#include "cli/commands.hpp"
#include "support/text.hpp"

#include <absl/strings/numbers.h>
#include <CLI/CLI.hpp>

#include <algorithm>
#include <span>

namespace {

using namespace layermem;

constexpr int bad_usage = 2;

/// Decimal whatever its leading zeros, which CLI11's own conversion would take for octal.
template <class Target>
CLI::Option* add_count(CLI::App& command, const std::string& name, Target& target, const std::string& help) {
  const auto store = [&target, name](const std::string& text) {
    int count = 0;
    if (!absl::SimpleAtoi(text, &count) || count < 0) {
      throw Error(name + ": '" + text + "' is not a whole number of 0 or more");
    }
    target = count;
  };
  return command.add_option_function<std::string>(name, store, help)->type_name("N");
}

/// Even an empty text counts as given.
void add_text(CLI::App& command, const std::string& name, const std::string& type, std::optional<std::string>& target,
              const std::string& help) {
  command.add_option_function<std::string>(
             name, [&target](const std::string& text) { target = text; }, help)
      ->type_name(type);
}

CLI::App& add_run(CLI::App& app, cli::RunArguments& arguments) {
  CLI::App& run = *app.add_subcommand("run", "Run a program and record it: layermem run [OPTIONS] -- COMMAND...");
  run.add_option("-o,--output", arguments.output, "Where profiles go (default: ./layermem-out)")->type_name("DIR");
  run.add_flag("--malloc", arguments.malloc, "Follow malloc, operator new and anonymous mmap");
  add_text(run, "--min-block", "SIZE", arguments.min_block,
           "The smallest block that --malloc follows (default: 1KiB; 0 is all)");
  run.add_flag_function(
         "--cupti,!--no-cupti", [&](std::int64_t count) { arguments.cupti = count > 0; },
         "Follow the GPU driver's allocations (default: on, but not in PyTorch)")
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  run.add_flag("--no-sites", arguments.no_sites, "Do not record the lines, operators and shapes of blocks");
  run.add_flag("--nvtx", arguments.nvtx, "Make an NVTX range of each layer's call, for Nsight");
  add_text(run, "--layers-from", "nvtx", arguments.layers_from,
           "Make layers of the program's own NVTX ranges; implies --malloc");
  for (std::size_t i = 0; i < range_options.size(); ++i) {
    run.add_option(range_options[i].flag, arguments.range_patterns[i], range_options[i].help)
        ->type_name("PATTERNS")
        ->allow_extra_args(false)
        ->group("With --layers-from nvtx");
  }
  run.add_flag("--energy", arguments.energy, "Measure the energy of GPUs, CPU packages and DRAM");
  run.add_option("--log", arguments.loggers,
                 "Log as the job runs: jsonl, or from PyTorch tensorboard or wandb; may be repeated")
      ->type_name("LOGGER")
      ->allow_extra_args(false);
  add_count(run, "--log-every", arguments.log_every, "Steps in each record of a log (default: 1)");
  run.add_option("--target", arguments.target, "A name for the hardware (default: its model)")->type_name("NAME");
  run.add_option("--tag", arguments.tags, "Label the run; may be repeated")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
  return *run.prefix_command();
}

void add_view_options(CLI::App& command, cli::ReportArguments& arguments, const std::string& formats) {
  ReportOptions& options = arguments.options;
  command.add_option("--format", arguments.format, formats + " (default: text)")->type_name("FORMAT");
  command.add_option("-o,--output", arguments.output, "Write to a file; its extension is the default format")
      ->type_name("FILE");
  add_count(command, "--rank", options.rank, "Only this rank");
  command.add_option("--space", options.space, "Only this space, such as host, cuda or cuda:1")->type_name("SPACE");
  add_count(command, "--depth", options.depth, "Roll layers up to N components of their names");
  add_count(command, "--top", options.top, "Rows in each table (default: 12; 0 is all)");
  command.add_flag_callback(
      "--no-fold", [&options] { options.fold = false; }, "List each layer, and no families such as layers.*");
}

CLI::App& add_report(CLI::App& app, cli::ReportArguments& arguments) {
  CLI::App& report = *app.add_subcommand("report", "Print the per-layer report of a run");
  report
      .add_option("DIR", arguments.path,
                  "An output directory, one run in it, one profile, or PyTorch's snapshots (default: ./layermem-out)")
      ->type_name("");
  add_view_options(report, arguments, render::format_names());
  report.add_option("--sort", arguments.options.sort, "total, name, model, or a role such as workspace")
      ->type_name("COLUMN");
  report.add_flag("--full", arguments.options.full,
                  "Add the most ever held, nodes, windows, metrics and energy; to CSV, the blocks");
  report.add_flag("--watch", arguments.watch, "Show a running job live, until it ends");
  return report;
}

CLI::App& add_diff(CLI::App& app, cli::DiffArguments& arguments) {
  CLI::App& diff = *app.add_subcommand("diff", "Show what changed in the peak from one run to another");
  diff.add_option("BEFORE", arguments.before, "An output directory, one run in it, one profile, or PyTorch's snapshots")
      ->type_name("")
      ->required();
  diff.add_option("AFTER", arguments.after, "The same")->type_name("")->required();
  add_text(diff, "--fail-above", "LIMIT", arguments.fail_above,
           "Exit with 1 if a peak grows by more than this, such as 5% or 64MiB");
  add_view_options(diff, arguments.common, "text, markdown, json");
  return diff;
}

void add_plan_options(CLI::App& command, cli::PlanArguments& arguments) {
  PlanOptions& question = arguments.question;
  add_text(command, "--set", "TAG=VALUE", question.set, "Predict this value of a tag, such as batch=64");
  add_text(command, "--grid", "DxHxW", question.grid, "Predict this process grid");
  add_text(command, "--margin", "LIMIT", question.margin, "What --fit leaves free (default: 5%; or a size, or 0)");
  command.add_flag("--peak-only", arguments.what_ifs.peak_only, "Leave cached and untracked memory out of the need");
  command.add_option("--ignore-tag", question.ignored_tags, "Another tag that may differ; may be repeated")
      ->type_name("TAG")
      ->allow_extra_args(false);
  add_view_options(command, arguments.common, "text, json, csv, markdown, html");
  command.add_option("--sort", arguments.common.options.sort, "As for report")->type_name("COLUMN");
  command.add_flag("--full", arguments.common.options.full, "Add the most that each layer would ever hold");
}

CLI::App& add_plan(CLI::App& app, cli::PlanArguments& arguments) {
  CLI::App& plan = *app.add_subcommand("plan", "Predict a larger job from small runs, or a changed job from one run");
  WhatIfs& what_ifs = arguments.what_ifs;
  plan.add_option("DIR", arguments.runs, "Runs that differ in one tag, or in their grid; one is enough for what-ifs")
      ->type_name("");
  add_text(plan, "--fit", "SIZE", arguments.question.fit,
           "The memory that a rank has. Alone, it ranks the grids that fit");
  add_text(plan, "--vary", "TAG", arguments.question.vary, "With --fit: find the largest value of this tag that fits");
  plan.add_option("--checkpoint", what_ifs.checkpoint,
                  "What if these layers were checkpointed, such as 'Net.blocks.*'; may be repeated")
      ->type_name("PATTERN")
      ->allow_extra_args(false);
  add_count(plan, "--chunk-loss", what_ifs.chunk_loss, "What if the loss were computed in N chunks");
  add_count(plan, "--shard-optimizer", what_ifs.shard_optimizer, "What if N ranks shared the optimizer's state");
  add_text(plan, "--optimizer-step", "KIND", what_ifs.optimizer_step,
           "What if it were foreach, single, fused or in-backward");
  add_text(plan, "--allocator", "SETTINGS", what_ifs.allocator,
           "What if PYTORCH_ALLOC_CONF were this, such as expandable_segments:True; or default");
  add_plan_options(plan, arguments);
  return plan;
}

CLI::App& add_advise(CLI::App& app, cli::PlanArguments& arguments) {
  CLI::App& advise = *app.add_subcommand("advise", "Say what to change to lower the peak, and how much that saves");
  advise.add_option("DIR", arguments.runs, "A run (default: ./layermem-out); or with --set or --grid, several")
      ->type_name("");
  add_text(advise, "--fit", "SIZE", arguments.question.fit, "Find the cheapest changes with which a rank fits in this");
  advise
      .add_option("--only", arguments.only,
                  "checkpoint, chunk_loss, optimizer_step, shard_optimizer or allocator; may be repeated")
      ->type_name("KIND")
      ->allow_extra_args(false);
  add_plan_options(advise, arguments);
  return advise;
}

int dispatch(std::span<char*> argv) {
  CLI::App app("layermem: which layer holds what at the peak of a training run", "layermem");
  app.set_version_flag("--version", "layermem " LAYERMEM_VERSION);
  app.require_subcommand(0, 1);
  cli::RunArguments run_arguments;
  cli::ReportArguments report_arguments;
  cli::DiffArguments diff_arguments;
  cli::PlanArguments plan_arguments;
  const CLI::App& run = add_run(app, run_arguments);
  const CLI::App& report = add_report(app, report_arguments);
  const CLI::App& diff = add_diff(app, diff_arguments);
  const CLI::App& plan = add_plan(app, plan_arguments);
  const CLI::App& advise = add_advise(app, plan_arguments);
  const CLI::App& doctor =
      *app.add_subcommand("doctor", "Say what works here, check the GPU, and build the part for PyTorch");

  // The parser never sees what follows `run ... --`, so that the program gets it unchanged.
  const bool runs = argv.size() > 1 && std::string_view(argv[1]) == "run";
  const auto dashes = runs ? std::ranges::find(argv, std::string_view("--")) : argv.end();
  try {
    app.parse(static_cast<int>(dashes - argv.begin()), argv.data());
  } catch (const CLI::Success& success) {
    return app.exit(success);
  } catch (const CLI::ParseError& error) {
    throw Error(std::string(error.what()) + "; see layermem --help");
  }

  if (report.parsed()) {
    report_arguments.top_was_given = report.count("--top") != 0;
    return cli::report(report_arguments);
  }
  if (diff.parsed()) return cli::diff(diff_arguments);
  if (plan.parsed()) return cli::plan(plan_arguments);
  if (advise.parsed()) return cli::advise(plan_arguments);
  if (doctor.parsed()) return cli::doctor();
  if (!run.parsed()) throw Error("name a command, run, report, diff, plan, advise or doctor; see layermem --help");
  const std::vector<std::string> before_dashes = run.remaining();
  if (!before_dashes.empty() && before_dashes.front().starts_with('-')) {
    throw Error("run: there is no option " + before_dashes.front() + "; see layermem run --help");
  }
  const auto command = before_dashes.empty() && dashes != argv.end() ? dashes + 1 : dashes - std::ssize(before_dashes);
  run_arguments.command.assign(command, argv.end());
  return cli::run(run_arguments);
}

}  // namespace

int main(int argc, char** argv) try {
  return dispatch({argv, static_cast<std::size_t>(argc)});
} catch (const std::exception& error) {
  warn(error.what());
  return bad_usage;
}
