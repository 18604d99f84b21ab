#include "SharedMemory.h"

namespace gpusim {

void SharedMemory::reset(int64_t size) {
  bytes.assign(size, 0xff);
  words.assign((size + 3) / 4, {});
  syncBlock();
}

[[noreturn]] static void race(int other) {
  throw Fault("races in shared memory with thread " + std::to_string(other));
}

template <class Visit>
uint8_t *SharedMemory::touch(int thread, uint32_t address, int size,
                             Visit visit) {
  if (uint64_t(address) + size > bytes.size())
    throw Fault("goes outside shared memory");
  for (uint32_t at = address / 4; at < (address + size + 3) / 4; ++at) {
    if (words[at].isInFlight)
      throw Fault(
          "touches shared memory before a cp.async to it was waited for");
    if (!isBefore(words[at].writer, thread))
      race(words[at].writer.thread);
    visit(words[at]);
  }
  return &bytes[address];
}

const uint8_t *SharedMemory::read(int thread, uint32_t address, int size,
                                  bool mayBeUnwritten) {
  return touch(thread, address, size, [&](Word &word) {
    if (word.writer.thread < 0 && !mayBeUnwritten)
      throw Fault("reads shared memory that was never written");
    // Another warp's read takes more to order than a neighbour's.
    bool keepsRival =
        word.rival.time >= lastBarrier && word.rival.thread / 32 != thread / 32;
    if (word.reader.thread != thread && !keepsRival)
      word.rival = word.reader;
    word.reader = {clock, thread};
  });
}

uint8_t *SharedMemory::write(int thread, uint32_t address, int size) {
  return touch(thread, address, size, [&](Word &word) {
    for (Stamp reader : {word.reader, word.rival})
      if (!isBefore(reader, thread))
        race(reader.thread);
    word = {{clock, thread}};
  });
}

void SharedMemory::reserve(int thread, uint32_t address, int size) {
  write(thread, address, size);
  for (int i = 0; i < size / 4; ++i)
    words[address / 4 + i].isInFlight = true;
}

uint8_t *SharedMemory::land(int thread, uint32_t address, int size) {
  for (int i = 0; i < size / 4; ++i)
    words[address / 4 + i] = {{clock, thread}};
  return &bytes[address];
}

} // namespace gpusim
