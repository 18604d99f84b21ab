# From the lowest layer to the highest.
add_subdirectory(Support)
