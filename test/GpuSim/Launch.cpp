// Blocks run one after another, and a block's warps each up to its next
// barrier, both in a seeded order. Of a warp's diverged lanes, those furthest
// behind go first, so that they meet again.

#include "Block.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <optional>
#include <random>

namespace gpusim {

using enum Instruction::Flow;

static uint32_t guardOf(Warp &warp, const Instruction &in) {
  if (in.guard < 0)
    return ~0U;
  uint32_t lanes = 0;
  for (int l = 0; l < 32; ++l)
    lanes |= uint32_t(warp[in.guard][l] & 1) << l;
  return in.isGuardNegated ? ~lanes : lanes;
}

/// The path to run next. Those at the same instruction become one.
static Warp::Path &choosePath(Warp &warp) {
  std::vector<Warp::Path> &paths = warp.paths;
  if (paths.size() == 1)
    return paths[0];
  std::ranges::sort(paths, {}, &Warp::Path::next);
  for (size_t i = paths.size() - 1; i > 0; --i)
    if (paths[i].next == paths[i - 1].next)
      paths[i - 1].lanes |= std::exchange(paths[i].lanes, 0);
  std::erase_if(paths, [](Warp::Path path) { return path.lanes == 0; });
  for (Warp::Path &path : paths)
    if (Instruction::Flow flow = warp.block.kernel.code[path.next].flow;
        (flow != Converged && flow != Barrier) || path.lanes == warp.live)
      return path;
  throw Fault("deadlock: a warp's lanes wait at different instructions");
}

/// Returns the barrier that the warp waits at, or nothing if it has exited.
static std::optional<uint64_t> runWarp(Warp &warp, int &line) {
  while (warp.live != 0) {
    Warp::Path &path = choosePath(warp);
    const Instruction &in = warp.block.kernel.code[path.next++];
    line = in.line;
    warp.active = path.lanes & guardOf(warp, in);
    if (warp.active == 0)
      continue;
    if (in.action) {
      in.action(warp, in);
    } else if (in.flow == Barrier) {
      return warp[in.slots[0]][std::countr_zero(warp.active)];
    } else if (in.flow == Exit) {
      warp.live &= ~warp.active;
      path.lanes &= ~warp.active;
    } else if (warp.active == path.lanes) {
      path.next = in.target;
    } else {
      path.lanes &= ~warp.active;
      warp.paths.push_back({in.target, warp.active});
    }
  }
  return std::nullopt;
}

static void setCoordinates(Warp &warp, int slot, int lane, uint64_t number,
                           const std::array<uint32_t, 3> &sizes) {
  for (int axis = 0; axis < 3; number /= sizes[axis++]) {
    warp[slot + axis][lane] = number % sizes[axis];
    warp[slot + 3 + axis][lane] = sizes[axis];
  }
}

static int64_t countOf(const std::array<uint32_t, 3> &sizes) {
  return int64_t(sizes[0]) * sizes[1] * sizes[2];
}

static void runBlock(Block &block, std::vector<Warp> &warps, uint64_t number,
                     std::mt19937 &random) {
  const Launch &launch = block.launch;
  block.shared.reset(block.kernel.staticSharedBytes + launch.sharedBytes);
  std::vector<Warp *> waiting;
  for (Warp &warp : warps) {
    warp.live = ~0U >> std::max<int64_t>(0, 32 * (warp.number + int64_t(1)) -
                                                countOf(launch.block));
    warp.paths = {{0, warp.live}};
    for (int lane = 0; lane < 32; ++lane) {
      setCoordinates(warp, Kernel::BlockId, lane, number, launch.grid);
      warp.copies[lane].clear();
    }
    waiting.push_back(&warp);
  }

  for (; !waiting.empty(); block.shared.syncBlock()) {
    std::ranges::shuffle(waiting, random);
    std::optional<uint64_t> barrier;
    std::erase_if(waiting, [&](Warp *warp) {
      int line = 0;
      try {
        std::optional<uint64_t> reached = runWarp(*warp, line);
        if (reached && barrier && reached != barrier)
          throw Fault("deadlock: warps wait at different barriers");
        barrier = reached ? reached : barrier;
        return !reached;
      } catch (const Fault &fault) {
        throw Fault(block.kernel.name.substr(0, 60) + ", PTX line " +
                    std::to_string(line) + ", block " + std::to_string(number) +
                    ", thread " + std::to_string(warp->thread()) + ": " +
                    fault.what());
      }
    });
  }
}

static void tagBuffers(Block &block) {
  for (uint64_t i = 0; const Kernel::Buffer &buffer : block.kernel.buffers) {
    uint64_t address = 0;
    std::memcpy(&address, &block.parameters.at(8 * i), 8);
    block.buffers.push_back(
        {address, buffer.bytes > 0 ? block.memory.find(block.launch.device,
                                                       address, buffer.bytes)
                                   : Bytes()});
    address |= (i + 1) << TagShift;
    std::memcpy(&block.parameters[8 * i++], &address, 8);
  }
}

static void countLaunch(const Block &block) {
  Counts::Buffers read, written;
  for (const Block::Buffer &buffer : block.buffers) {
    if (buffer.wasRead)
      read.emplace(buffer.address, buffer.bytes.size);
    if (buffer.wasWritten)
      written.emplace(buffer.address, buffer.bytes.size);
  }
  block.counts.addLaunch(read, written);
}

void run(const Kernel &kernel, const Launch &launch, Memory &memory,
         Counts &counts) {
  Block block{kernel, launch, memory, counts, launch.parameters};
  tagBuffers(block);
  int64_t threads = countOf(launch.block);
  block.local.resize(threads * kernel.localBytes);

  // Fresh pages would cost more than a small kernel's work.
  static thread_local std::array<std::vector<Lanes>, 32> registers;
  std::vector<Warp> warps;
  for (int number = 0; number < (threads + 31) / 32; ++number) {
    if (std::ssize(registers[number]) < kernel.slotCount)
      registers[number].resize(kernel.slotCount);
    Warp &warp =
        warps.emplace_back(Warp{block, number, registers[number].data()});
    for (auto [slot, value] : kernel.constants)
      warp[slot].fill(value);
    for (int lane = 0; lane < 32; ++lane) {
      warp[Kernel::LaneId][lane] = lane;
      setCoordinates(warp, Kernel::ThreadId, lane, 32 * number + lane,
                     launch.block);
    }
  }

  std::mt19937 random(launch.seed);
  std::vector<uint64_t> order(countOf(launch.grid));
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random);
  for (uint64_t number : order)
    runBlock(block, warps, number, random);
  countLaunch(block);
}

} // namespace gpusim
