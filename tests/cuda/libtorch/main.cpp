// A LibTorch program with one tensor on a GPU that is older than its recording, and one in a layer.
#include <layermem/torch.hpp>

#include <ATen/ops/empty.h>

int main() {
  const at::TensorOptions bytes = at::device(at::kCUDA).dtype(at::kByte);
  const at::Tensor older = at::empty({1001}, bytes);
  const layermem::Recording recording;
  const layermem::libtorch::Watch watch;
  const layermem::libtorch::Call call(layermem::Layer("layer"));
  const at::Tensor newer = at::empty({3001}, bytes);
}
