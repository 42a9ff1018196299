// The rules, by hand. tests/cuda/test_torch_allocator.py compares the model with PyTorch's own allocator.
#include "plan/caching_allocator.hpp"

#include "figures.hpp"

namespace layermem::test {
namespace {

using planning::CachingAllocator, planning::recorded_settings, planning::typed_settings;
using testing::HasSubstr, testing::ThrowsMessage;

CachingAllocator allocator_with(const std::string& settings) {
  return CachingAllocator(typed_settings(settings).rules);
}

CachingAllocator::Place granted(CachingAllocator& allocator, Bytes bytes, std::uint32_t stream = 0) {
  const auto place = allocator.allocate(bytes, stream);
  EXPECT_TRUE(place) << bytes;
  return place.value_or(CachingAllocator::Place{});
}

TEST(AllocatorSettings, AreTakenAsUsersTypeThem) {
  for (const char* typed :
       {"max_split_size_mb:128,expandable_segments:True", " max_split_size_mb : 128 , expandable_segments: true,\r\n",
        "export PYTORCH_CUDA_ALLOC_CONF=\"max_split_size_mb:128,expandable_segments:True\"",
        "PYTORCH_ALLOC_CONF = 'MAX_SPLIT_SIZE_MB=128,Expandable_Segments=TRUE'",
        "“max_split_size_mb:128,expandable_segments:True”"}) {
    const planning::AllocatorSettings settings = typed_settings(typed);
    EXPECT_EQ(settings.text, "max_split_size_mb:128,expandable_segments:True") << typed;
    EXPECT_EQ(settings.rules.max_split, 128 * MiB) << typed;
    EXPECT_TRUE(settings.rules.is_expandable) << typed;
  }
  for (const char* typed : {"default", " Default ", "", "PYTORCH_ALLOC_CONF=", "pinned_num_register_threads:8"})
    EXPECT_EQ(typed_settings(typed).rules, planning::AllocatorSettings::Rules{}) << typed;
}

TEST(AllocatorSettings, ThatAreWrongOrNotModelledAreRefusedByName) {
  for (const auto& [typed, words] : std::map<std::string, std::string>{
           {"garbage_collection_threshold:0.6", "'garbage_collection_threshold' is not modelled"},
           {"backend:cudaMallocAsync", "'backend:cudamallocasync' is not modelled"},
           {"expandable_segment:True", "'expandable_segment' is not modelled"},
           {"expandable_segments", "expandable_segments takes True or False"},
           {"max_split_size_mb:19", "max_split_size_mb takes a whole number of 20 or more, and not '19'"},
           {"max_split_size_mb:128MB", "not '128mb'"},
           {"roundup_power2_divisions:3", "takes a power of two"},
           {"roundup_power2_divisions:[256:1,512", "takes a power of two"}}) {
    EXPECT_THAT([text = typed] { typed_settings(text); }, ThrowsMessage<Error>(HasSubstr(words)));
  }
  EXPECT_TRUE(recorded_settings("garbage_collection_threshold:0.6").collects_garbage);
}

TEST(CachingAllocator, RoundsRequestsAndSegments) {
  for (const auto& [bytes, reserved] : std::map<Bytes, Bytes>{
           {1, 2 * MiB}, {MiB, 2 * MiB}, {MiB + 1, 20 * MiB}, {10 * MiB, 10 * MiB}, {10 * MiB + 1, 12 * MiB}}) {
    CachingAllocator allocator = allocator_with("default");
    granted(allocator, bytes);
    EXPECT_EQ(allocator.reserved(), reserved) << bytes;
  }
  EXPECT_EQ(allocator_with("default").rounded(513), 1024);
  // The example in PyTorch's manual, in MiB.
  EXPECT_EQ(allocator_with("roundup_power2_divisions:4").rounded(1200 * MiB), 1280 * MiB);
  EXPECT_EQ(allocator_with("roundup_power2_divisions:[256:1,512:2,>:4]").rounded(600 * MiB), 768 * MiB);
}

TEST(CachingAllocator, EachStreamHasItsOwnCacheUntilARetryEmptiesThem) {
  CachingAllocator allocator = allocator_with("default");
  allocator.room = 100 * MiB;
  allocator.free(granted(allocator, 40 * MiB, 1));
  allocator.free(granted(allocator, 40 * MiB, 2));
  EXPECT_EQ(std::pair(allocator.reserved(), allocator.retries()), std::pair(80 * MiB, std::uint64_t{0}));
  granted(allocator, 40 * MiB, 3);
  EXPECT_EQ(std::pair(allocator.reserved(), allocator.retries()), std::pair(40 * MiB, std::uint64_t{1}));
}

TEST(CachingAllocator, ASmallBlockPinsALargeSegmentUnlessASettingPreventsIt) {
  for (const auto& [settings, fits] : std::map<std::string, bool>{
           {"default", false}, {"max_split_size_mb:64", true}, {"expandable_segments:True", true}}) {
    CachingAllocator allocator = allocator_with(settings);
    allocator.room = 200 * MiB;
    allocator.free(granted(allocator, 100 * MiB));
    granted(allocator, 2 * MiB);
    EXPECT_EQ(allocator.allocate(120 * MiB, 0).has_value(), fits) << settings;
  }
}

TEST(CachingAllocator, AnAdoptedBlockKeepsWhatWasTooLittleToSplitOff) {
  constexpr Address begin = 1 << 30;
  CachingAllocator allocator = allocator_with("default");
  const std::array segments{analysis::StepTrace::Segment{.range = Range::of(begin, 20 * MiB)}};
  const std::array blocks{Range::of(begin + 12 * MiB, 7 * MiB + 1), Range::of(begin, 2 * MiB), Range::of(8, 8)};
  const auto places = allocator.adopt(segments, blocks);
  EXPECT_EQ(places[2], std::nullopt);
  EXPECT_EQ(granted(allocator, 10 * MiB).offset, 2 * MiB);
  allocator.free(places[0].value_or(CachingAllocator::Place{}));
  EXPECT_EQ(granted(allocator, 8 * MiB).offset, 12 * MiB);
  EXPECT_EQ(allocator.reserved(), 20 * MiB);
}

}  // namespace
}  // namespace layermem::test
