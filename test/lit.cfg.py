"""Runs the RUN lines of the .mlir and .test files against the built tools."""

import os
import platform

import lit.formats

config = globals()["config"]
params = globals()["lit_config"].params

config.name = "Weft"
config.test_format = lit.formats.ShTest(execute_external=False)
config.suffixes = [".mlir", ".test"]
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = os.path.join(params["build"], "test", "lit")
config.environment["PATH"] = os.pathsep.join(
    [
        os.path.join(params["build"], "bin"),
        os.path.join(params["build"], "test"),
        params["llvm"],
        os.environ["PATH"],
    ]
)
config.environment["ASAN_OPTIONS"] = os.environ.get("ASAN_OPTIONS", "")
# Nothing can be made under this, so the tools keep no choices of kernels.
config.environment["XDG_CACHE_HOME"] = os.devnull
config.available_features.add(platform.machine())
if "WEFT_TEST_LONG" in os.environ:
    config.available_features.add("long")
if (os.cpu_count() or 1) > 1:
    config.available_features.add("two-cores")
if "-fsanitize" in params["flags"]:
    config.available_features.add("sanitizers")
if params["cuda"] == "ON":
    config.available_features.add("cuda")
    config.environment["LD_LIBRARY_PATH"] = os.path.join(
        params["build"], "test", "gpu-sim"
    )
if params["mpi"] == "TRUE":
    config.available_features.add("mpi")
    # CI runs as root, on fewer cores than processes.
    config.environment["OMPI_ALLOW_RUN_AS_ROOT"] = "1"
    config.environment["OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"] = "1"
    config.environment["OMPI_MCA_rmaps_base_oversubscribe"] = "1"
    config.environment["OMPI_MCA_hwloc_base_binding_policy"] = "none"

for name in ("build", "cmake", "cxx", "flags", "toolkit"):
    config.substitutions.append((f"%{{{name}}}", params[name]))
config.substitutions.append(("%{source}", os.path.dirname(config.test_source_root)))
