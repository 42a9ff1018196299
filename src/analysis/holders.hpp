// Who held the bytes at one moment, in a few rows that add up: the largest layers, then families, then the rest.
#pragma once

#include <layermem/report.hpp>

namespace layermem::analysis {

struct Holder {
  std::string name, type;
  ByRole bytes;
  std::size_t layers = 0;

  void add(const Holder& other) {
    type = layers == 0 || type == other.type ? other.type : "";
    for (const Role role : roles) bytes[role] += other.bytes[role];
    layers += other.layers;
  }
};

std::vector<Holder> holders_at_peak(const SpaceFigures& space, const ReportOptions& options);
std::vector<Holder> holders_at_end(const SpaceFigures& space, const ReportOptions& options);
std::vector<Holder> holders_at(const Failure& failure, const ReportOptions& options);

}  // namespace layermem::analysis
