// Turns stacks of frames into calls and sites. Frames do not name modules, so a layer here is a call site.
#pragma once

#include "import/frames.hpp"
#include "journal/metadata.hpp"

#include <absl/container/flat_hash_map.h>

#include <span>

namespace layermem::importing {

inline constexpr const char* before_trace_layer = "(before the trace)";

struct Call {
  LayerId layer{};
  Phase phase{};
  bool operator==(const Call&) const = default;
};

/// 0 is for an event whose stack was not recorded.
enum StackId : std::uint32_t {};

struct Stack {
  std::vector<Call> calls{};  // the outermost first
  SiteId site{};
  bool has_python = false, makes_weights = false, is_for_cublas = false;

  [[nodiscard]] bool is_in(Phase phase) const { return !calls.empty() && calls.front().phase == phase; }
};

class Stacks {
 public:
  static constexpr LayerId before_trace{1}, weights{2}, backward{3}, optimizer{4}, private_pools{5}, cublas{6};

  Stacks();

  /// `frames` has the innermost first. Stacks that say the same have one id.
  StackId add(std::span<const Frame* const> frames);

  const Stack& operator[](StackId id) const { return stacks_[id]; }
  [[nodiscard]] const std::vector<Stack>& all() const { return stacks_; }
  [[nodiscard]] const std::vector<journal::LayerMetadata>& layers() const { return layers_; }
  /// The first has the id 1.
  [[nodiscard]] const std::vector<Provenance>& sites() const { return sites_; }
  /// The name of the outermost file of the user's own; empty if there is none.
  [[nodiscard]] const std::string& program() const { return program_; }
  /// Whether some were left out, at a limit.
  [[nodiscard]] bool has_too_many() const { return has_too_many_; }

 private:
  void add_forwards(Stack& stack, std::span<const Frame* const> frames, Phase phase);
  LayerId layer_in(LayerId parent, std::string label, const std::string& type = "");
  SiteId site_of(std::span<const Frame* const> frames);

  std::vector<Stack> stacks_;
  std::vector<journal::LayerMetadata> layers_;
  std::vector<Provenance> sites_;
  absl::flat_hash_map<std::tuple<LayerId, Phase, SiteId, bool, bool, bool>, StackId> stack_ids_;
  absl::flat_hash_map<std::string, LayerId> layer_ids_;
  absl::flat_hash_map<std::string, SiteId> site_ids_;
  std::string program_;
  bool has_too_many_ = false;
};

}  // namespace layermem::importing
