#include "weft/Hardware/Topology.h"
#include "Testing.h"
#include "weft/Hardware/DeviceAssignment.h"
#include "weft/Sharding/Sharding.h"

#include <set>

namespace weft::test {
namespace {

std::vector<int64_t> sidesOf(const std::string &name) {
  std::vector<int64_t> sides;
  for (const Topology::Level &level : must(Topology::named(name)).levels)
    sides.push_back(level.size);
  return sides;
}

TEST(Topology, NamesCountAsTheirVendorsDo) {
  EXPECT_THAT(sidesOf("a100-8"), ElementsAre(8));
  EXPECT_THAT(sidesOf("h100-64"), ElementsAre(8, 8));
  EXPECT_THAT(sidesOf("tpu-v3-8"), ElementsAre(2, 2, 2));
  EXPECT_THAT(sidesOf("tpu-v4-128"), ElementsAre(4, 4, 4));
  EXPECT_THAT(sidesOf("tpu-v4-384"), ElementsAre(4, 4, 12));
  EXPECT_THAT(sidesOf("tpu-v5e-256"), ElementsAre(16, 16));
  for (const char *name : {"", "h100", "h100-0", "h100-12", "tpu-v4-7",
                           "v100-8", "h100-99999999999"})
    EXPECT_THAT(errorOf(Topology::named(name)),
                HasSubstr("there is no topology"))
        << name;
}

TEST(Topology, AFileMayChangeANamedOneAndIsChecked) {
  Topology small = must(Topology::parse(
      R"({"like": "a100-16", "chip": {"memory_bytes": 40e9}})"));
  EXPECT_EQ(small.chip.memoryBytes, 40'000'000'000);
  EXPECT_EQ(small.deviceCount(), 16);
  EXPECT_EQ(toJson(must(Topology::parse(toJson(small)))), toJson(small));

  for (const auto &[text, error] :
       std::vector<std::pair<std::string, std::string>>{
           {"[", "not valid JSON: parse error at line 1"},
           {R"({"like": "h100-8", "levels": [{"bandwidth": 1}]})", "a size"},
           {std::string(1 << 20, '['), "at most 16 KiB"},
           {"{}", "flops"},
           {R"({"like": "h100-8", "chip": {"flop": 1}})", "has no 'flop'"},
           {R"({"like": "h100-8", "chip": {"flops": "many"}})",
            "to be a number"},
           {R"({"like": "h100-8", "chip": {"instruction_rate": -1}})",
            "an instruction_rate of 0, or of at least 1"},
           {R"({"like": "h100-8", "levels": [{"size": 1e18, "bandwidth": 1}]})",
            "at most"},
           {R"({"like": "h100-8", "levels": []})", "1 to 6 levels"}})
    EXPECT_THAT(errorOf(Topology::parse(text)), HasSubstr(error));
}

TEST(DeviceAssignment, TheHeaviestTrafficStaysWithinANode) {
  Mesh mesh = {{"a", 8}, {"b", 8}};
  Axes a = must(resolve("a", mesh)), b = must(resolve("b", mesh));
  for (const auto &[heavy, light] : {std::pair(a, b), {b, a}}) {
    std::vector<Traffic> traffic = {{.axes = heavy, .bytes = 90e9},
                                    {.axes = light, .bytes = 1e9}};
    DeviceAssignment wiring = DeviceAssignment::choose(
        must(Topology::named("h100-64")), mesh, traffic);
    for (int64_t position = 0; position < 8; ++position)
      EXPECT_EQ(wiring.chipOf(deviceAt(position, heavy, 19)) / 8,
                wiring.chipOf(19) / 8);
    EXPECT_NEAR(wiring.seconds(traffic[0]), 90 / (450 * 0.8), 1e-9);
    EXPECT_NEAR(wiring.seconds(traffic[1]), 1 / (50 * 0.8), 1e-9);
  }
}

TEST(DeviceAssignment, OnGpusEachDeviceIsTheChipOfItsNumber) {
  for (auto [machine, text] : {std::pair("h100-64", "a=8,b=8"),
                               {"h100-64", "a=2,b=16,c=2"},
                               {"h100-24", "a=8,b=3"},
                               {"h100-48", "a=2,b=4,c=6"}}) {
    Mesh mesh = must(Mesh::parse(text));
    DeviceAssignment wiring = DeviceAssignment::inOrder(
        must(Topology::named(machine)), allAxes(mesh));
    for (int64_t device = 0; device < mesh.deviceCount(); ++device)
      EXPECT_EQ(wiring.chipOf(device), device) << text;
    // The first axis crosses the network, however much it sends.
    EXPECT_NEAR(wiring.seconds({Traffic::Pattern::Permute,
                                must(resolve("a", mesh)), 40e9}),
                1, 1e-9)
        << text;
  }
}

TEST(Topology, OnlyRealToriWrapAround) {
  for (const auto &[name, wraps] :
       std::map<std::string, std::string>{{"tpu-v5e-64", "--"},
                                          {"tpu-v5e-128", "-o"},
                                          {"tpu-v5e-256", "oo"},
                                          {"tpu-v5e-1024", "=oo"},
                                          {"tpu-v4-64", "---"},
                                          {"tpu-v5p-128", "ooo"}}) {
    std::string found;
    for (const Topology::Level &level : must(Topology::named(name)).levels)
      found += !level.isRing ? '=' : level.wraps ? 'o' : '-';
    EXPECT_EQ(found, wraps) << name;
  }
  Topology lines = must(Topology::named("tpu-v5e-64")), rings = lines;
  for (Topology::Level &level : rings.levels)
    level.wraps = true;
  Mesh mesh = {{"a", 64}};
  Traffic traffic{.axes = allAxes(mesh), .bytes = 1e9};
  EXPECT_DOUBLE_EQ(
      DeviceAssignment::choose(lines, mesh, {traffic}).seconds(traffic),
      2 * DeviceAssignment::choose(rings, mesh, {traffic}).seconds(traffic));
}

TEST(DeviceAssignment, EveryDeviceGetsAChipOfItsOwn) {
  Topology torus = must(Topology::named("tpu-v4-384"));
  for (const char *text :
       {"a=192", "a=3,b=64", "a=2,b=6,c=16", "a=8,b=1,c=24"}) {
    Mesh mesh = must(Mesh::parse(text));
    DeviceAssignment wiring = DeviceAssignment::choose(
        torus, mesh, {{.axes = must(resolve("a", mesh)), .bytes = 1}});
    std::set<int64_t> chips;
    for (int64_t device = 0; device < 192; ++device)
      chips.insert(wiring.chipOf(device));
    EXPECT_EQ(chips.size(), 192U) << text;
    EXPECT_EQ(*chips.rbegin(), 191) << text;
  }
}

} // namespace
} // namespace weft::test
