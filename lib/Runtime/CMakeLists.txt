weft_add_layer(Runtime
  SOURCES Allocator.cpp Cursor.cpp Processes.cpp RunNamed.cpp Runtime.cpp StepRunner.cpp Transfer.cpp
  DEPENDS Executable
  LINK Threads::Threads)

weft_add_layer(CpuRuntime
  SOURCES CPU/Attention.cpp CPU/CodeImage.cpp CPU/Collectives.cpp CPU/CpuBackend.cpp
          CPU/HostMemory.cpp CPU/Matmul.cpp CPU/RemoteCollective.cpp CPU/Sort.cpp
          CPU/ThreadPool.cpp
  DEPENDS Runtime
  LINK WeftOneDNN Threads::Threads ${CMAKE_DL_LIBS})

set(sources CUDA/Absent.cpp)
if(WEFT_HAS_CUDA)
  set(sources CUDA/Choice.cpp CUDA/Collectives.cpp CUDA/CudaBackend.cpp CUDA/Gpu.cpp
              CUDA/GpuMemory.cpp CUDA/Launcher.cpp CUDA/Libraries.cpp CUDA/LibraryMatmul.cpp
              CUDA/Machine.cpp CUDA/Trial.cpp)
endif()
weft_add_layer(CudaRuntime SOURCES CUDA/Options.cpp ${sources} DEPENDS Runtime
               LINK WeftCudaHeaders)

set(sources MPI/Absent.cpp)
if(MPI_FOUND)
  set(sources MPI/Join.cpp)
endif()
weft_add_layer(MpiRuntime SOURCES ${sources} DEPENDS Runtime LINK WeftMPI)
