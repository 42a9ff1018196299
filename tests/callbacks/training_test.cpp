#include <layermem/training.hpp>

#include "recording.hpp"

namespace layermem::test {
namespace {

using Training = WithDirectory;

const void* allocate(Bytes address_in_gib, Bytes mib) {
  layermem_on_alloc(host, at(address_in_gib * KiB * MiB), mib * MiB);
  return at(address_in_gib * KiB * MiB);
}

void train_one_epoch(const std::string& directory) {
  training::Callback callback(directory.c_str());
  callback.on_setup_begin();
  callback.on_setup_begin("embed", "Embedding");
  const training::Weights table{{"table", allocate(1, 4), {1024, 1024}}, 4 * MiB, {allocate(2, 4), 4 * MiB}};
  callback.describe_weights("embed", table);
  callback.on_setup_end("embed");
  callback.on_setup_begin("head", "Linear");
  callback.describe_weights("head", table);
  callback.on_setup_end("head");
  callback.describe_weights("", {{"spare", allocate(3, 1), {512, 512}}, MiB});
  callback.on_setup_end();

  for (int step = 1; step <= 3; ++step) {
    callback.on_forward_prop_begin();
    callback.on_forward_prop_begin("embed");
    const void* shard = allocate(4, 3);
    const void* copy = allocate(5, 4);
    callback.describe_tensor("embed", {"out", shard, {4, 512, 512}, {2, 512, 512}, {3, 512, 512}});
    callback.describe_tensor("embed",
                             {.name = "copy", .address = copy, .global_shape = {4, 512, 512}, .border_copy = true});
    callback.on_forward_prop_end("embed");
    callback.on_forward_prop_end();
    callback.on_backward_prop_begin();
    callback.on_backward_prop_begin("embed");
    layermem_on_free(host, shard);
    layermem_on_free(host, copy);
    callback.on_backward_prop_end("embed");
    callback.on_backward_prop_end();
    callback.on_optimize_begin();
    callback.on_optimize_begin("table");
    if (step == 1) allocate(6, 8);
    callback.on_optimize_end("table");
    callback.on_optimize_end();
    callback.on_batch_end();
  }
  callback.on_epoch_end();
}

TEST_F(Training, GivesLbannsLinesWithSharedAndDetachedWeightsCountedOnce) {
  train_one_epoch(directory);
  EXPECT_EQ(Report::load(directory).render("lbann"), R"(MEM: Rank 0 of 1, host memory.
MEM: Total actual memory usage after setup: 9 MiB.
MEM: Allocated memory in first forward prop: 7 MiB.
Breakdown:
  Layer embed: 7340032 bytes (forward)
MEM: Allocated memory in first optimizer step: 8 MiB.
Breakdown:
  Layer embed: 8388608 bytes (optimizer)
MEM: Memory usage by layer (in descending order):
  embed (Embedding):
    Activations (out): 4 x 512 x 512 (local shape (with halo): 3 x 512 x 512). Size: 3 MiB
      + non-distconv adapter: 4 x 512 x 512 (local shape: 4 x 512 x 512). Size: 4 MiB
    Weights (table): 1024 x 1024 (local shape: 1024 x 1024). Size: 4 MiB
    Optimizer state: 8 MiB
    Gradients: 4 MiB
    Total: 23 MiB

  (detached):
    DETACHED weight spare: 512 x 512 (local shape: 512 x 512). Size: 1 MiB
    Total: 1 MiB

  head (Linear):
    Weights (table): See embed
    Total: 0 MiB

MEM: Total expected model memory: 24 MiB (weights: 5 MiB, optimizer state: 8 MiB, other: 4 MiB).
MEM: Peak memory usage: 24 MiB.
  Reached in step 2, forward of embed.
  In step 3: 24 MiB.

MEM: Epoch 1 host memory usage statistics : 17 MiB mean, 17 MiB median, 17 MiB max, 17 MiB min
MEM: Finding (halo): embed out is 33% halo, 1.0 MiB on rank 0. A finer split raises that share.
MEM: Note (sources): host: api.
MEM: Note (shared): head table, 4.0 MiB, is counted once, under embed.
)");
}

TEST_F(Training, WeightsOfOneNameAreNotSharedAndTheirShapeGivesTheirBytes) {
  {
    training::Callback callback(directory.c_str());
    callback.describe_weights("fc1", {{"weight", allocate(1, 4), {1024, 1024}}});
    callback.describe_weights("fc2", {{"weight", allocate(2, 4), {1024, 1024}}});
  }
  for (const char* name : {"fc1", "fc2"}) EXPECT_EQ(held(layer_of(finish(), name).live), (Held{{"weight", 4 * MiB}}));
}

TEST_F(Training, APassThatNeverEndedDoesNotSwallowLaterSteps) {
  {
    training::Callback callback(directory.c_str());
    callback.on_forward_prop_begin("first");
    callback.on_forward_prop_end("first");
    callback.on_forward_prop_begin("thrower");
    callback.on_forward_prop_begin();
    allocate(1, 1);
    callback.on_backward_prop_end("first");
  }
  const RankFigures rank = finish();
  EXPECT_EQ(total(layer_of(rank, "(outside)").live), MiB);
  EXPECT_EQ(rank.quality.unbalanced_calls, 1);
}

TEST_F(Training, CallbacksShareARecordingThatEndsWithTheLastOfThem) {
  std::optional<training::Callback> first(directory.c_str()), last(directory.c_str());
  for (Bytes step = 1; step <= 6; ++step) {
    if (step == 2) first.reset();
    if (step == 3) const training::Callback of_a_copy;
    layermem_on_free(host, allocate(1, step));
    last->on_batch_end();
  }
  EXPECT_EQ(Report::load(directory).ranks().at(0).state, State::running);
  last.reset();
  const RankFigures rank = Report::load(directory).ranks().at(0);
  EXPECT_EQ(std::tuple(rank.state, rank.steps, rank.spaces[0].peak_bytes), std::tuple(State::finished, 6, 6 * MiB));
}

TEST_F(Training, ACopyOutlivesItsOriginalAndKnowsWhoseWeightsItUpdates) {
  std::optional<training::Callback> original(directory.c_str());
  original->describe_weights("fc", {{"kernel", allocate(1, 1), {512, 512}}});
  original->on_forward_prop_begin("fc");
  std::optional<training::Callback> copy(original), assigned(std::in_place);
  *assigned = *copy;
  copy->on_forward_prop_begin();  // must not close the original's call
  allocate(2, 2);
  original->on_forward_prop_end("fc");
  original.reset();
  copy.reset();
  assigned->on_optimize_begin("kernel");
  allocate(3, 4);
  assigned->on_optimize_end("kernel");
  assigned->on_batch_end();
  EXPECT_EQ(Report::load(directory).ranks().at(0).state, State::running);
  assigned.reset();
  const RankFigures rank = Report::load(directory).ranks().at(0);
  EXPECT_EQ(std::tuple(rank.state, rank.quality.unbalanced_calls), std::tuple(State::finished, 0));
  EXPECT_EQ(held(layer_of(rank, "fc").live),
            (Held{{"weight", MiB}, {"activation", 2 * MiB}, {"optimizer_state", 4 * MiB}}));
}

TEST_F(Training, ACopyStartsNoRecording) {
  const training::Callback original(directory.c_str());
  layermem_stop();
  training::Callback copy = original;
  EXPECT_EQ(layermem_enter(0, LAYERMEM_FORWARD), LAYERMEM_UNRECORDED_CALL);
  copy.on_batch_end();
  EXPECT_EQ(Report::load(directory).ranks().at(0).steps, 0);
}

TEST_F(Training, AShardThatIsMadeAfterSetUpBecomesItsLayers) {
  {
    training::Callback callback(directory.c_str());
    callback.on_setup_begin("conv", "Convolution");
    callback.on_setup_end("conv");
    const void* shard = allocate(1, 3);
    callback.on_setup_end();
    callback.declare_tensor("conv", {"out", shard, {4, 512, 512}, {2, 512, 512}, {3, 512, 512}});
  }
  const LayerFigures layer = layer_of(finish(), "conv");
  EXPECT_EQ(held(layer.live), (Held{{"activation", 3 * MiB}}));
  EXPECT_EQ(layer.tensors.at(0).halo_bytes, MiB);
}

TEST_F(Training, ValidationIsChargedToItsLayersAndIsNoStep) {
  {
    training::Callback callback(directory.c_str());
    callback.on_batch_end();
    for (int batch = 0; batch < 3; ++batch) {
      callback.on_evaluate_forward_prop_begin();
      callback.on_evaluate_forward_prop_begin("fc");
      const void* output = allocate(1, 2);
      layermem_on_free(host, allocate(2, 5));
      callback.on_evaluate_forward_prop_end("fc");
      callback.on_evaluate_forward_prop_end();
      layermem_on_free(host, output);
      callback.on_batch_evaluate_end();
    }
  }
  const RankFigures rank = finish();
  EXPECT_EQ(held(layer_of(rank, "fc").max), (Held{{"activation", 2 * MiB}, {"workspace", 5 * MiB}}));
  EXPECT_EQ(std::tuple(rank.steps, rank.quality.unbalanced_calls), std::tuple(1, 0));
}

TEST_F(Training, ACallbackEndsNoRecordingThatTheProgramStartedOrThatCameAfterItsOwn) {
  std::optional<training::Callback> of_an_earlier(directory.c_str());
  layermem_stop();
  start();
  of_an_earlier.reset();
  {
    const training::Callback passing;
  }
  end_step();
  EXPECT_EQ(finish().steps, 1);
}

}  // namespace
}  // namespace layermem::test
