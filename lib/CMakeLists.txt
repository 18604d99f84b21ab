# From the lowest layer to the highest.
add_subdirectory(Support)
add_subdirectory(Sharding)
add_subdirectory(Executable)
add_subdirectory(Runtime)
add_subdirectory(Dialect)
add_subdirectory(Reference)
add_subdirectory(Transforms)
add_subdirectory(Codegen)
