#!/bin/bash
# Fails if a program that compiles against the released pkg/ would not compile against this one.
set -euo pipefail
cd "$(dirname "$0")/.."
# The commit of the latest release. Move it forward with each release.
released=51b395589bb3c7407555e63c532288f6c94abb3c

if ! git cat-file -e "$released^{commit}" 2>/dev/null; then
  cat >&2 <<END
pkg/ is compared with the released commit, $released, and this copy lacks it.
In a shallow clone, run: git fetch --unshallow
In a copy without git history, clone the repository instead.
END
  exit 1
fi
tools=$(hack/tools.sh apidiff)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/released"
git archive "$released" | tar -x -C "$scratch/released"

# With -m, apidiff reads every package whose path starts with the argument, and ignores internal ones.
packages=$(go list -m)/pkg
(cd "$scratch/released" && "$tools/apidiff" -m -w "$scratch/released.api" "$packages")
# It exits with 0 whatever it finds.
changes=$("$tools/apidiff" -m -incompatible "$scratch/released.api" "$packages")
if [[ -n $changes ]]; then
  cat >&2 <<END
These changes under pkg/ would break programs that use the release:
$changes
Keep what was released as it is, and add the new beside it.
END
  exit 1
fi
echo "pkg/ is compatible with the release."
