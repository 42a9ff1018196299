// Puts metadata together from its events, and passes it on.
#pragma once

#include "ledger/block_table.hpp"
#include "ledger/tally.hpp"
#include "model/sites.hpp"

namespace layermem::ledger {

/// Its functions return false for what makes no sense or is over a limit.
class MetadataReader {
 public:
  explicit MetadataReader(std::string pending = {}) : pending_(std::move(pending)) {}

  /// The start of metadata whose end has not come.
  [[nodiscard]] const std::string& pending() const { return pending_; }
  bool add_text(const journal::Event& event);
  bool finish(const journal::Event& event, BlockTable& blocks, Tally& tally, Payloads& payloads, SiteTable& sites);

 private:
  std::string pending_;
};

}  // namespace layermem::ledger
