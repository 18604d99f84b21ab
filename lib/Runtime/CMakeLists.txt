weft_add_layer(Runtime
  SOURCES Allocator.cpp RunNamed.cpp Runtime.cpp Transfer.cpp
          CPU/Attention.cpp CPU/CodeImage.cpp CPU/Collectives.cpp
          CPU/CpuBackend.cpp CPU/HostMemory.cpp CPU/Matmul.cpp
          CPU/Sort.cpp CPU/ThreadPool.cpp
  DEPENDS Executable
  LINK WeftOneDNN Threads::Threads ${CMAKE_DL_LIBS})
