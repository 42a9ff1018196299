#include "options.hpp"

#include <charconv>
#include <stdexcept>

namespace distconv {
namespace {

std::int64_t number(std::string_view text, const std::string& option, std::int64_t least, std::int64_t most) {
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end() || value < least || value > most) {
    throw std::invalid_argument(option + ": '" + std::string(text) + "' is not a whole number from " +
                                std::to_string(least) + " to " + std::to_string(most));
  }
  return value;
}

Extents parts(std::string_view text) {
  if (std::ranges::count(text, 'x') != 2) {
    throw std::invalid_argument("--grid: '" + std::string(text) + "' is not DxHxW, such as 2x2x1");
  }
  Extents extents{};
  for (std::int64_t& extent : extents) {
    extent = number(text.substr(0, text.find('x')), "--grid", 1, 1024);
    text.remove_prefix(text.find('x') + 1);
  }
  return extents;
}

}  // namespace

Options parse_options(std::span<char*> arguments, int rank, int ranks) {
  Options options{.grid = {{ranks, 1, 1}, rank}};
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::string option = arguments[i];
    const auto value = [&]() -> std::string {
      if (++i == arguments.size()) throw std::invalid_argument(option + " needs a value");
      return arguments[i];
    };
    if (option == "--grid") {
      options.grid.parts = parts(value());
    } else if (option == "--size") {
      options.size = number(value(), option, 4, 1024);
    } else if (option == "--blocks") {
      options.blocks = number(value(), option, 1, 10);
    } else if (option == "--batch") {
      options.batch = number(value(), option, 1, 4096);
    } else if (option == "--steps") {
      options.steps = number(value(), option, 1, 100'000'000);
    } else if (option == "--validate") {
      options.validate = number(value(), option, 0, 100'000'000);
    } else if (option == "--report") {
      options.report = value();
    } else if (option == "--dump") {
      options.dump = value();
    } else if (option == "--no-profile") {
      options.profile = false;
    } else {
      throw std::invalid_argument("there is no option " + option + "; usage: " + usage);
    }
  }
  const std::string grid = "--grid " + name_of(options.grid);
  if (options.grid.size() != ranks) {
    throw std::invalid_argument(grid + " needs " + std::to_string(options.grid.size()) + " ranks, not " +
                                std::to_string(ranks));
  }
  if (options.size / 2 < std::ranges::max(options.grid.parts)) {
    throw std::invalid_argument(grid + " is too fine for --size " + std::to_string(options.size) +
                                ": each part needs two planes");
  }
  if (options.size >> options.blocks == 0) {
    throw std::invalid_argument("--blocks: each halves the volume, so --size must be at least " +
                                std::to_string(1 << options.blocks));
  }
  return options;
}

std::string name_of(const Grid& grid) {
  return std::to_string(grid.parts[0]) + "x" + std::to_string(grid.parts[1]) + "x" + std::to_string(grid.parts[2]);
}

}  // namespace distconv
