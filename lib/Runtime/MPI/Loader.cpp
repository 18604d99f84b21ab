#include "Loader.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

#include <cstdlib>
#include <dlfcn.h>
#include <link.h>

namespace weft::mpi {

#ifdef OPEN_MPI
constexpr bool IsOpenMpi = true;
#else
constexpr bool IsOpenMpi = false;
#endif

/// The MPI that the program has loaded, as mpi4py does, or null.
static void *programsOwn() {
  std::string path;
  dl_iterate_phdr(
      [](dl_phdr_info *object, size_t, void *found) {
        for (const char *name : {"/libmpi.so", "/libmpich.so"})
          if (absl::StrContains(object->dlpi_name, name))
            *static_cast<std::string *>(found) = object->dlpi_name;
        return 0;
      },
      &path);
  return path.empty() ? nullptr : dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);
}

/// A program that uses one of MPI's variables holds the copy that counts.
void *addressOf(const char *symbol) { return dlsym(RTLD_DEFAULT, symbol); }

bool wasInitialized() {
  int flag = 0;
  if (programsOwn())
    WEFT_MPI(MPI_Initialized)(&flag);
  return flag != 0;
}

static absl::Status refuse(const std::string &why) {
  return absl::FailedPreconditionError(
      absl::StrCat(why, "\n  help: install ",
                   IsOpenMpi ? "Open MPI" : "the MPI that Weft was built with",
                   " and use its mpirun, or build Weft with your MPI"));
}

static absl::Status open() {
  for (auto [variable, name] : {std::pair("MV2_COMM_WORLD_SIZE", "MVAPICH"),
                                {"I_MPI_HYDRA_TOPOLIB", "Intel MPI"},
                                {"MPI_LOCALNRANKS", "MPICH"}})
    if (IsOpenMpi && std::getenv(variable) &&
        !std::getenv("OMPI_COMM_WORLD_SIZE"))
      return refuse(absl::StrCat("the launcher of ", name,
                                 " started these processes, but this Weft "
                                 "uses Open MPI"));
  // MPI's plug-ins look its symbols up globally.
  if (!programsOwn() && !dlopen(WEFT_MPI_LIBRARY, RTLD_NOW | RTLD_GLOBAL))
    if (std::string reason = dlerror();
        !dlopen(WEFT_MPI_FOLDER "/" WEFT_MPI_LIBRARY, RTLD_NOW | RTLD_GLOBAL))
      return refuse("cannot load MPI: " + reason);
  // Each MPI has its own limit on this text.
  std::string version(1 << 16, '\0');
  int length = 0;
  WEFT_MPI(MPI_Get_library_version)(version.data(), &length);
  version.resize(version.find_first_of(std::string(",\n\0", 3)));
  if (absl::StartsWith(version, "Open MPI") != IsOpenMpi)
    return refuse(absl::StrCat("this program has loaded '", version,
                               "', but this Weft uses ",
                               IsOpenMpi ? "Open MPI" : "another MPI"));
  return absl::OkStatus();
}

const absl::Status &load() {
  static const absl::Status Outcome = open();
  return Outcome;
}

} // namespace weft::mpi
