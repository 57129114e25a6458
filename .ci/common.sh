# Shared by the scripts in .ci. Each works in a temporary directory, or in $WORK if that is set.
set -euo pipefail
cd "$(dirname "$0")/.."

work_directory=${WORK:-$(mktemp -d)}
[ -n "${WORK:-}" ] || trap 'rm -rf "$work_directory"' EXIT
mkdir -p "$work_directory"

# usage: activate_new_environment NAME
activate_new_environment() {
  python3 -m venv --clear "$work_directory/$1"
  source "$work_directory/$1/bin/activate"
  # The CMake cache keeps build options, so the checkout's build/ must not be used.
  export SKBUILD_BUILD_DIR=$work_directory/$1/build
}

# Writes an sdist to dist/ and a manylinux wheel, built from that sdist, to wheelhouse/.
build_distributions() {
  activate_new_environment tools
  pip install -q auditwheel build patchelf
  python -m build --outdir "$work_directory/dist" -C cmake.define.MMDKIT_WERROR=ON
  auditwheel repair --wheel-dir "$work_directory/wheelhouse" "$work_directory"/dist/*.whl
}

# Every backend operation against the dense reference, and the known answers.
core_tests=(tests/test_cases.py tests/backends tests/gradients)
