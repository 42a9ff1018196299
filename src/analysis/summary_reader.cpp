#include "analysis/summary_reader.hpp"

namespace layermem::analysis {

bool SummaryReader::find_layers(SpaceAcross& space, const profile::SpaceOutline& outlined, std::vector<Known>& known) {
  known.resize(outlined.layers.size());
  for (std::size_t i = 0; i < known.size(); ++i) {
    const std::string_view name = outlined.layers[i].name;
    if (known[i].layer != nullptr && known[i].name == name) continue;
    const auto found = space.layers.find(std::string(name));
    if (found == space.layers.end()) return false;
    known[i] = {found->first, &found->second};
  }
  return true;
}

bool SummaryReader::try_merge(Merged& into, const std::filesystem::path& file) {
  const ReportOptions& options = into.options;
  if (!options.brief || options.pictures || options.depth != 0 || !outline_.read(file)) return false;

  bool is_known = true;
  std::vector<std::pair<LayerAcross*, LayerFigures>> fuller;
  std::vector<std::pair<const std::vector<Known>*, const profile::SpaceOutline*>> picked;
  for (std::size_t i = 0; i < outline_.figures.spaces.size(); ++i) {
    const SpaceFigures& space = outline_.figures.spaces[i];
    const profile::SpaceOutline& outlined = outline_.spaces[i];
    if (!is_picked(space.name, options.space)) continue;
    for (const std::uint64_t split : outlined.splits) is_known &= !splits_.emplace(space.name, split).second;
    const auto across = into.spaces.find(space.name);
    std::vector<Known>& known = known_[space.name];
    is_known = is_known && across != into.spaces.end() && space.peak_bytes <= across->second.worst.peak_bytes &&
               !space.is_unwatched_device() && find_layers(across->second, outlined, known) &&
               std::ranges::count(picked, &known, &decltype(picked)::value_type::first) == 0;
    picked.emplace_back(&known, &outlined);
  }
  if (!is_known || picked.empty()) return false;
  try {
    for (const auto& [known, outlined] : picked) {
      for (std::size_t i = 0; i < known->size(); ++i) {
        LayerAcross* layer = (*known)[i].layer;
        if (outlined->layers[i].max_bytes > layer->figures.max_bytes)
          fuller.emplace_back(layer, outlined->layers[i].decoded());
      }
    }
  } catch (const Error&) {
    return false;
  }

  for (const auto& [known, outlined] : picked) {
    for (std::size_t i = 0; i < known->size(); ++i)
      (*known)[i].layer->max_bytes.push_back(outlined->layers[i].max_bytes);
  }
  for (auto& [layer, figures] : fuller) {
    layer->rank = outline_.figures.rank;
    layer->figures = std::move(figures);
  }
  merge(into, merged_from(std::move(outline_.figures), options));
  return true;
}

}  // namespace layermem::analysis
