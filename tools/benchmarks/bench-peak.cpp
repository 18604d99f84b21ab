// Multiply-adds of f32 on registers alone, on all cores, for alternate.py: the
// limit of any step.

#include <cstdint>
#include <iostream>
#include <thread>
#include <vector>

/// Twelve chains are enough to hide the latency of two units.
template <int Lanes>
[[gnu::always_inline]] static inline float spin(int64_t operations) {
  using Vector [[gnu::vector_size(4 * Lanes)]] = float;
  constexpr int64_t Chains = 12;
  Vector sums[Chains] = {};
  for (int64_t chain = 0; chain < Chains; ++chain)
    sums[chain] += float(chain);
  for (int64_t round = 0; round < operations / (2 * Chains * Lanes); ++round)
#pragma GCC unroll 12
    for (Vector &sum : sums)
      sum = sum * 0.999f + 0.123f;
  float total = 0;
  for (const Vector &sum : sums)
    for (int lane = 0; lane < Lanes; ++lane)
      total += sum[lane];
  return total;
}

#if defined(__x86_64__)
[[gnu::target("avx512f")]] static float spin512(int64_t operations) {
  return spin<16>(operations);
}
[[gnu::target("fma")]] static float spin256(int64_t operations) {
  return spin<8>(operations);
}
#endif

static float work(int64_t operations) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("fma"))
    return __builtin_cpu_supports("avx512f") ? spin512(operations)
                                             : spin256(operations);
#endif
  return spin<4>(operations);
}

int main(int argc, char **argv) {
  if (argc != 3) {
    std::cerr << "usage: bench-peak THREADS OPERATIONS\n";
    return 1;
  }
  std::vector<float> totals(std::stoi(argv[1]));
  int64_t share = std::stoll(argv[2]) / std::ssize(totals);
  std::cout << R"({"compile": 0, "parameters": 0})" << "\n" << std::flush;
  for (int count = 0; std::cin >> count;) {
    std::vector<std::jthread> threads;
    threads.reserve(totals.size());
    for (float &total : totals)
      threads.emplace_back([&] { total = work(count * share); });
    threads.clear();
    std::cout << totals[0] << "\n" << std::flush;
  }
}
