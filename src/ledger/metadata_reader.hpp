// Puts metadata together from its events, and passes it on.
#pragma once

#include "ledger/block_table.hpp"
#include "ledger/tally.hpp"
#include "model/sites.hpp"

namespace layermem::ledger {

/// Its functions return false for what makes no sense or is over a limit.
class MetadataReader {
 public:
  /// By their ids: a build id, a space, and a path.
  using Libraries = std::vector<std::string>;

  explicit MetadataReader(std::string pending = {}, Libraries libraries = {})
      : pending_(std::move(pending)), libraries_(std::move(libraries)) {}

  /// The start of metadata whose end has not come.
  [[nodiscard]] const std::string& pending() const { return pending_; }
  bool add_text(const journal::Event& event);
  bool finish(const journal::Event& event, BlockTable& blocks, Tally& tally, Payloads& payloads, SiteTable& sites);

  [[nodiscard]] const Libraries& libraries() const { return libraries_; }
  bool add_library_text(const journal::Event& event);
  bool add_code_site(const journal::Event& event, Tally& tally, SiteTable& sites) const;

 private:
  std::string pending_;
  Libraries libraries_;
};

}  // namespace layermem::ledger
