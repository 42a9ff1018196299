#include "model/protobuf.hpp"

#include <gtest/gtest.h>

namespace layermem::protobuf {
namespace {

using std::string_view_literals::operator""sv;

// Field 1 is 150, field 2 is "ab", and field 16 is the fixed number 1.
constexpr std::string_view three_fields =
    "\x08\x96\x01\x12\x02"
    "ab\x81\x01\x01\0\0\0\0\0\0\0"sv;

void skip_all_fields(std::string_view message) {
  for (Reader reader(message); reader.next();) reader.skip();
}

TEST(Protobuf, FieldsAreWrittenAsTheSpecificationSays) {
  std::string message;
  add_varint(message, 1, 150);
  add_bytes(message, 2, "ab");
  add_fixed64(message, 16, 1);
  EXPECT_EQ(message, three_fields);
  EXPECT_EQ(encode_zigzag(-2), 3U);
  EXPECT_EQ(encode_zigzag(INT64_MIN), UINT64_MAX);
  EXPECT_EQ(decode_zigzag(UINT64_MAX - 1), INT64_MAX);
}

TEST(Protobuf, WrappingMakesAFieldOfTheLastBytesAlone) {
  const std::string text(300, 'x');
  std::string message = "\x08\x01" + text;
  wrap(message, 2, 2);
  EXPECT_EQ(message, "\x08\x01\x12\xac\x02" + text);
}

TEST(Protobuf, AVarintTakesAByteForEachSevenBits) {
  for (unsigned bits = 1; bits <= 64; ++bits) {
    const std::uint64_t value = UINT64_MAX >> (64 - bits);
    std::string appended, written(10, '\0');
    append_varint(appended, value);
    written.resize(write_varint(written.data(), value));
    EXPECT_EQ(written.size(), (bits + 6) / 7);
    EXPECT_EQ(written, appended);
    const char* at = written.data();
    EXPECT_EQ(read_varint(at, at + written.size()), value);
    EXPECT_EQ(at, written.data() + written.size());
  }
}

TEST(Protobuf, AMessageCanEndOnlyBetweenFields) {
  for (std::size_t size = 0; size <= three_fields.size(); ++size) {
    if (size == 0 || size == 3 || size == 7 || size == 17) {
      EXPECT_NO_THROW(skip_all_fields(three_fields.substr(0, size)));
    } else {
      EXPECT_THROW(skip_all_fields(three_fields.substr(0, size)), Malformed) << size;
    }
  }
}

TEST(Protobuf, FieldZeroGroupsAndOverlongNumbersAreRefused) {
  EXPECT_THROW(skip_all_fields("\0\0"sv), Malformed);
  EXPECT_THROW(skip_all_fields("\x0b\x0c"), Malformed);
  EXPECT_THROW(skip_all_fields("\x08" + std::string(10, '\x80') + "\x01"), Malformed);
}

}  // namespace
}  // namespace layermem::protobuf
