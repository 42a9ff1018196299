#include "model/wire.hpp"

#include "model/figure_fields.hpp"
#include "profile/reader.hpp"
#include "profile/sections.hpp"

#include <gmock/gmock.h>

#include <fstream>
#include <sstream>

namespace layermem::test {
namespace {

using namespace std::string_literals;

/// A message whose one field has the number 1.
template <class T>
struct OneField {
  T value{};
};
template <class T>
void fields(OneField<T>& v, auto&& f) {
  f(1, v.value);
}

struct Renumbered {
  std::uint64_t first = 0, second = 0;
};
void fields(Renumbered& v, auto&& f) { f(16, v.first), f(2, v.second); }

template <class T>
void expect_on_wire(const T& value, const std::string& bytes) {
  EXPECT_EQ(wire::encode(OneField<T>{value}), bytes);
  EXPECT_EQ(wire::decode<OneField<T>>(bytes).value, value);
}

// A field starts with its number times 8, plus 0 for a varint, 1 for eight bytes, or 2 for a length and bytes.

TEST(Wire, NumbersAreVarintsAndSignedOnesZigzag) {
  expect_on_wire<std::uint64_t>(300, "\x08\xac\x02");
  expect_on_wire<Bytes>(3, "\x08\x06");
  expect_on_wire<Bytes>(-3, "\x08\x05");
  expect_on_wire<Bytes>(INT64_MIN, "\x08" + std::string(9, '\xff') + "\x01");
  expect_on_wire(true, "\x08\x01");
  expect_on_wire(Role::workspace, "\x08\x05");
}

TEST(Wire, DoublesAndTextKeepTheirBytes) {
  expect_on_wire(1.0, "\x09\0\0\0\0\0\0\xf0\x3f"s);
  expect_on_wire("x\0y"s, "\x0a\x03x\0y"s);
}

TEST(Wire, ZerosAreNotWritten) {
  expect_on_wire<Bytes>(0, "");
  expect_on_wire(0.0, "");
  expect_on_wire(""s, "");
  expect_on_wire(std::vector<Bytes>{}, "");
  EXPECT_EQ(wire::encode(LayerFigures{}), "");
}

TEST(Wire, UnknownIsNotZero) {
  expect_on_wire(std::optional<Bytes>{}, "");
  expect_on_wire(std::optional<Bytes>{0}, "\x08\0"s);
  EXPECT_TRUE(wire::decode<SpaceFigures>(wire::encode(SpaceFigures{.pools = PoolFigures{}})).pools.has_value());
}

TEST(Wire, ListsKeepTheirEmptyItems) {
  expect_on_wire(std::vector<Bytes>{1, 0, -1}, "\x0a\x03\x02\0\x01"s);
  expect_on_wire(std::vector{""s, "x"s}, "\x0a\0\x0a\x01x"s);
  expect_on_wire(std::vector{0.0}, "\x0a\x08" + std::string(8, '\0'));
  expect_on_wire(std::map<std::string, Bytes>{{"", 0}, {"x", 1}}, "\x0a\0\x0a\x05\x0a\x01x\x10\x02"s);
}

TEST(Wire, AFieldIsKnownByItsNumberAndNotItsPlace) {
  EXPECT_EQ(wire::encode(Renumbered{7, 9}), "\x80\x01\x07\x10\x09");
  EXPECT_THAT(wire::decode<Renumbered>("\x10\x09\x80\x01\x07"), testing::FieldsAre(7, 9));
}

TEST(Wire, FieldsOfALaterVersionAreSkipped) {
  EXPECT_THAT(wire::decode<Renumbered>("\x18\x01\x22\x02xy\x10\x09"), testing::FieldsAre(0, 9));
}

TEST(Wire, MalformedBytesAreAnError) {
  EXPECT_THROW(wire::decode<OneField<Bytes>>("\x08\x80"), Error) << "a number that is cut short";
  EXPECT_THROW(wire::decode<OneField<std::string>>("\x0a\x03xy"), Error) << "text that is cut short";
  EXPECT_THROW(wire::decode<OneField<std::vector<Bytes>>>("\x0a\x01\x80"), Error) << "a list that is cut short";
  EXPECT_THROW(wire::decode<OneField<Bytes>>("\x0a\x01x"), Error) << "text in place of a number";
  EXPECT_THROW(wire::decode<OneField<Role>>("\x08\x0a"), Error) << "the role after the last";
}

/// Under ccache, `__FILE__` is relative to the build's root, which is the working directory or above it.
std::filesystem::path fixtures_directory() {
  std::filesystem::path base = std::filesystem::current_path();
  while (!exists(base / __FILE__) && base.has_relative_path()) base = base.parent_path();
  return (base / __FILE__).parent_path() / "../fixtures";
}

std::string saved_state_in(const std::string& fixture) {
  const std::filesystem::path path = fixtures_directory() / fixture;
  const profile::Header header = profile::read_header(path);
  std::ostringstream file;
  file << std::ifstream(path, std::ios::binary).rdbuf();
  return file.str().substr(header.state_offset, header.state_bytes);
}

/// Each without the hash that ends it.
std::vector<std::string> sections_of(const std::string& state) {
  constexpr std::uint32_t hash_field = 15;
  constexpr std::size_t hash_bytes = 1 + 8;
  std::vector<std::string> sections;
  std::size_t begin = 0;
  for (protobuf::Reader reader(state); reader.next(hash_field);) {
    reader.skip();
    const std::size_t end = state.size() - reader.bytes_left();
    sections.push_back(state.substr(begin, end - hash_bytes - begin));
    begin = end;
  }
  EXPECT_EQ(begin, state.size());
  return sections;
}

TEST(Wire, AFinishedFixturesSavedStateIsWrittenAgainToTheByte) {
  const std::string state = saved_state_in("format-3-finished.lmem");
  EXPECT_EQ(profile::encode_sections(profile::decode_sections(state)), state);
}

TEST(Wire, EachSectionOfADeadFixturesSavedStateIsWrittenAgainToTheByte) {
  const std::string state = saved_state_in("format-3-died.lmem");
  const ledger::SavedState whole = profile::decode_sections(state);
  ASSERT_TRUE(whole.progress.has_value());
  ASSERT_FALSE(whole.parts.empty());
  for (const std::string& section : sections_of(state)) {
    EXPECT_EQ(wire::encode(wire::decode<ledger::SavedState>(section)), section);
  }
}

}  // namespace
}  // namespace layermem::test
