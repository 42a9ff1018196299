#include "support/sizes.hpp"

#include <layermem/report.hpp>

#include <gtest/gtest.h>

namespace layermem {
namespace {

TEST(Sizes, AreReadAsPeopleTypeThem) {
  const std::map<std::string, Bytes> sizes{{"0", 0},
                                           {"010", 10},
                                           {" 4096 ", 4096},
                                           {"64B", 64},
                                           {"1k", 1024},
                                           {"1 kB", 1000},
                                           {"2Mi", 2 << 20},
                                           {"80GiB", 80LL << 30},
                                           {"80 GB", 80'000'000'000},
                                           {"1.5g", 3LL << 29},
                                           {".5MIB", 1 << 19}};
  for (const auto& [text, bytes] : sizes) EXPECT_EQ(parse_size(text, "size"), bytes) << text;
}

TEST(Sizes, ThatMakeNoSenseAreRefused) {
  for (const char* text :
       {"", "-1", "KiB", "1.5", "1,5k", "1.2.3k", "1e3", "nan", "4 kilos", "0x10", "99999999999 PiB"}) {
    EXPECT_THROW(parse_size(text, "size"), Error) << text;
  }
}

TEST(Sizes, AreShownInBinaryUnits) {
  EXPECT_EQ(format_size(1023), "1023 B");
  EXPECT_EQ(format_size(1536), "1.5 KiB");
  EXPECT_EQ(format_size(1280), "1.3 KiB");
  EXPECT_EQ(format_size((1 << 20) - 1), "1.0 MiB");
}

}  // namespace
}  // namespace layermem
