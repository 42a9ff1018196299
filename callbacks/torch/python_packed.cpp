// Finds the weights that torch.ao has packed for FBGEMM, which no tensor holds. It is built only for a job with those.
#ifndef NDEBUG
#define NDEBUG
#endif
#define USE_FBGEMM

#include <layermem/layermem.h>

#include <ATen/native/quantized/cpu/fbgemm_utils.h>
#include <torch/csrc/jit/api/object.h>

/// Returns where a linear layer's or an embedding's matrix is, or null for any other object.
extern "C" LAYERMEM_API const void* layermem_torch_packed_weight(const torch::jit::Object* packed,
                                                                 std::size_t* bytes) try {
  const torch::CustomClassHolder* object = packed->_ivalue()->getSlot(0).toCapsule().get();
  if (const auto* linear = dynamic_cast<const PackedLinearWeight*>(object)) {
    auto& matrix = *linear->w;
    *bytes = std::size_t{1} * matrix.blockRows() * matrix.blockRowSize() * matrix.blockCols() * matrix.blockColSize();
    return matrix.getBuf();
  }
  if (const auto* linear = dynamic_cast<const PackedLinearWeightFp16*>(object)) {
    *bytes = linear->w->matSize() * sizeof(*linear->w->pmat());
    return linear->w->pmat();
  }
  if (const auto* embedding = dynamic_cast<const PackedEmbeddingBagWeight*>(object)) {
    *bytes = embedding->packed_w.nbytes();
    return embedding->packed_w.const_data_ptr();
  }
  return nullptr;
} catch (const std::exception&) {
  return nullptr;
}
