#include "support/target.hpp"

#include <gtest/gtest.h>

namespace layermem {
namespace {

TEST(Target, IsTheModelWithoutTheWordsThatTellNoTwoApart) {
  for (const auto& [model, target] :
       std::map<std::string, std::string>{{"NVIDIA H100 80GB HBM3", "h100-80gb"},
                                          {"NVIDIA H100 PCIe", "h100-pcie"},
                                          {"NVIDIA A100-SXM4-80GB", "a100-sxm4-80gb"},
                                          {"NVIDIA A100-SXM4-40GB MIG 1g.5gb", "a100-sxm4-40gb-mig-1g.5gb"},
                                          {"Tesla V100-SXM2-16GB", "v100-sxm2-16gb"},
                                          {"NVIDIA GeForce RTX 4090", "rtx-4090"},
                                          {"AMD EPYC 7763 64-Core Processor", "epyc-7763"},
                                          {"Intel(R) Xeon(R) CPU E5-2695 v4 @ 2.10GHz", "xeon-e5-2695-v4"},
                                          {"AMD Ryzen 7 5800U with Radeon Graphics", "ryzen-7-5800u"},
                                          {"POWER9, altivec supported", "power9"},
                                          {"Intel Processor", "intel-processor"}}) {
    EXPECT_EQ(target_of({{"cpu", model}}), target);
  }
}

TEST(Target, IsTheGpuIfThereIsOne) {
  EXPECT_EQ(target_of({{"cpu", "AMD EPYC 7763"}, {"gpu", "NVIDIA H200"}}), "h200");
  EXPECT_EQ(target_of({}), "");
}

TEST(Target, FindsTheCpuOfEachArchitecture) {
  EXPECT_EQ(cpu_model("processor\t: 0\nmodel\t\t: 1\nmodel name\t: AMD EPYC 7763\n"), "AMD EPYC 7763");
  EXPECT_EQ(cpu_model("processor\t: 0\nCPU implementer\t: 0x41\nCPU part\t: 0xd4f\n"), "Arm 0x41 0xd4f");
  EXPECT_EQ(cpu_model("processor\t: 0\ncpu\t\t: POWER9, altivec supported\n"), "POWER9, altivec supported");
  EXPECT_EQ(cpu_model(""), "");
}

}  // namespace
}  // namespace layermem
