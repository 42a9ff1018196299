// A window's figures as loggers get them, under the keys that dashboards use.
#pragma once

#include <layermem/window_figures.hpp>

#include <utility>

namespace layermem::api {

using Entries = std::vector<std::pair<std::string, double>>;

/// What is not known is left out.
Entries entries_of(const std::vector<MetricFigures>& metrics, const Windows& windows, int world_size);

}  // namespace layermem::api
