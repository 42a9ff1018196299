// Finds the weights that torch.ao has packed for FBGEMM, which no tensor holds. It is built only for a job with those.
#ifndef NDEBUG
#define NDEBUG
#endif

#include <layermem/layermem.h>

#include <ATen/native/quantized/cpu/fbgemm_utils.h>
#include <fbgemm/Fbgemm.h>
#include <torch/csrc/jit/api/object.h>

#include <string_view>

namespace {

/// The start of PackedLinearWeight, whose own declaration needs headers that PyTorch's packages lack.
struct PackedLinearStart : LinearPackedParamsBase {
  std::unique_ptr<fbgemm::PackBMatrix<std::int8_t>> w;
};

}  // namespace

/// Returns where an int8 linear layer's or an embedding's matrix is, or null for any other object.
extern "C" LAYERMEM_API const void* layermem_torch_packed_weight(const torch::jit::Object* packed,
                                                                 std::size_t* bytes) try {
  const torch::CustomClassHolder* object = packed->_ivalue()->getSlot(0).toCapsule().get();
  if (typeid(*object).name() == std::string_view("18PackedLinearWeight")) {
    auto& matrix = *static_cast<const PackedLinearStart*>(object)->w;
    *bytes = std::size_t{1} * matrix.blockRows() * matrix.blockRowSize() * matrix.blockCols() * matrix.blockColSize();
    return matrix.getBuf();
  }
  if (const auto* embedding = dynamic_cast<const PackedEmbeddingBagWeight*>(object)) {
    *bytes = embedding->packed_w.nbytes();
    return embedding->packed_w.const_data_ptr();
  }
  return nullptr;
} catch (const std::exception&) {
  return nullptr;
}
