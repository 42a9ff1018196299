#include "model/sites.hpp"

namespace layermem {

Provenance SiteTable::at(SiteId id) const {
  if (id == 0 || id > sites_.size()) return {};
  const auto text = [&](std::uint32_t number) {
    return number == 0 || number > texts_.size() ? "" : texts_[number - 1];
  };
  const StoredSite& site = sites_[id - 1];
  Provenance made{.operator_name = text(site.operator_name)};
  if (site.file != 0 || site.function != 0) {
    made.site = {text(site.file), site.line, text(site.function), site.address, text(site.build_id)};
  }
  if (site.own_file != 0 || site.own_function != 0) {
    made.own_site = {text(site.own_file), site.own_line, text(site.own_function)};
  }
  return made;
}

StoredSite SiteTable::numbered(const Provenance& made) {
  const Site none, &site = made.site ? *made.site : none, &own = made.own_site ? *made.own_site : none;
  return {site.address,
          number_of(site.file),
          site.line,
          number_of(site.function),
          number_of(site.build_id),
          number_of(own.file),
          own.line,
          number_of(own.function),
          number_of(made.operator_name)};
}

void SiteTable::set(SiteId id, const StoredSite& site) {
  if (id > sites_.size()) sites_.resize(id);
  sites_[id - 1] = site;
}

std::uint32_t SiteTable::number_of(const std::string& text) {
  if (text.empty()) return 0;
  if (numbers_.empty()) {
    for (std::uint32_t number = 0; const std::string& known : texts_) numbers_[known] = ++number;
  }
  std::uint32_t& number = numbers_[text];
  if (number == 0) {
    texts_.push_back(text);
    number = texts_.size();
  }
  return number;
}

}  // namespace layermem
