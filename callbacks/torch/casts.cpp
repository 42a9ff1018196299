// Finds autocast's copies of weights. Its cache cannot be read, and leaves out frozen weights; and watching every
// operator is slow. So after an allocation of a fitting size, only the next operator is watched, which fills a copy.
#include "parts.hpp"

#include <ATen/autocast_mode.h>
#include <ATen/record_function.h>

#include <string_view>

namespace layermem::libtorch {
namespace {

struct Candidate {
  const void* address;
  at::CallbackHandle callback;
};
thread_local Candidate candidate;

bool is_under_autocast() {
  at::autocast::increment_nesting();  // there is no getter, and autocast's keys are switched off inside an operator
  return at::autocast::decrement_nesting() > 0;
}

std::unique_ptr<at::ObserverContext> on_operator(const at::RecordFunction& function) {
  stop_watching_for_cast();
  const auto inputs = function.inputs();
  if (std::string_view(function.name()) != "aten::copy_" || inputs.size() < 2 || !inputs[1].isTensor()) return nullptr;
  const c10::TensorImpl& copy = *inputs[0].toTensor().unsafeGetTensorImpl();
  const std::optional<Owner> owner = owner_of(*inputs[1].toTensor().unsafeGetTensorImpl());
  if (owner && address_of(copy) == candidate.address) relabel(copy, owner->layer, Role::weight);
  return nullptr;
}

}  // namespace

void watch_for_cast(const void* address, std::size_t bytes) {
  constexpr std::size_t element_bytes = 2;  // of float16 and bfloat16
  if (!is_under_autocast() || !has_weight_of(bytes / element_bytes)) return;
  candidate.address = address;
  if (candidate.callback != 0) return;
  candidate.callback = at::addThreadLocalCallback(
      at::RecordFunctionCallback(on_operator).scopes({at::RecordScope::FUNCTION}).needsInputs(true));
}

void stop_watching_for_cast() {
  if (candidate.callback != 0) at::removeCallback(std::exchange(candidate.callback, 0));
}

}  // namespace layermem::libtorch
