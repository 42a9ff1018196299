// ssd_embedding NEW_DIRECTORY: trains an embedding table that is kept in RocksDB, under a linear head. A second thread
// prefetches the next batch's rows.
#include "table.hpp"

#include <cstdio>
#include <future>
#include <numeric>

namespace {

constexpr int steps = 60;
constexpr std::size_t batch = 2048, ids_in_all = 40'000;

std::vector<std::uint64_t> ids_of(int step) {
  std::mt19937_64 random(step);
  std::vector<std::uint64_t> ids(batch);
  for (std::uint64_t& id : ids) id = random() % ids_in_all;
  return ids;
}

float label_of(std::uint64_t id) { return id % 2 == 0 ? 1 : -1; }

void train(const std::string& directory) {
  using layermem::Call, layermem::Phase;
  const layermem::Recording recording;
  const layermem::Layer embedding("embedding", "SsdEmbedding"), head("head", "Linear");
  const auto table = (Call(embedding, Phase::setup), std::make_unique<Table>(directory, embedding));
  Row weights;
  weights.fill(0.125F);

  const auto prefetch = [&](int step) {
    const Call call(embedding, Phase::forward);
    return table->prefetch(ids_of(step));
  };
  const layermem::Window epoch("epoch");
  Rows rows = prefetch(1);
  for (int step = 1; step <= steps; ++step) {
    std::future<Rows> next = std::async(std::launch::async, prefetch, step + 1);
    const std::vector<std::uint64_t> ids = ids_of(step);
    std::vector<float> errors;
    {
      const Call call(head, Phase::forward);
      errors.reserve(batch);
      for (const std::uint64_t id : ids) {
        errors.push_back(std::inner_product(weights.begin(), weights.end(), rows[id].begin(), -label_of(id)));
      }
    }
    Rows coming;
    {
      const Call call(embedding, Phase::backward);
      for (std::size_t i = 0; i < batch; ++i) {
        for (std::size_t j = 0; j < width; ++j) rows[ids[i]][j] -= 0.5F * errors[i] * weights[j];
      }
      coming = next.get();
      table->update(rows);
      // The prefetch has read some rows before this update.
      for (auto& [id, row] : coming) {
        if (const auto updated = rows.find(id); updated != rows.end()) row = updated->second;
      }
    }
    rows = std::move(coming);
    if (step == 1 || step % 20 == 0) {
      std::printf("step %d  loss %.4f\n", step,
                  std::inner_product(errors.begin(), errors.end(), errors.begin(), 0.0) / batch);
    }
    layermem_count("samples", batch);
    layermem::end_step();
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("name one directory, which must have no database yet");
  train(argv[1]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "ssd_embedding: %s\n", error.what());
  return 2;
}
