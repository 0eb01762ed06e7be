#!/usr/bin/env bash
# install-packages.sh GROUP [--check]: installs the missing Debian packages of one group. On another system it lists
# them and goes on. With --check it installs nothing, and fails if dpkg lacks any.
set -euo pipefail

case "${1:-}" in
  build) mapfile -t packages <"$(dirname "$0")/libraries.txt"
    packages+=(g++ cmake ninja-build pkgconf ccache ca-certificates python3-pip) ;;
  pip) mapfile -t packages <"$(dirname "$0")/libraries.txt"
    packages+=(g++ pkgconf) ;;
  aarch64) packages=(g++-aarch64-linux-gnu cmake ninja-build pkgconf qemu-user) ;;
  android) packages=(cmake ninja-build pkgconf git curl zip unzip) ;;
  aar) packages=(default-jdk-headless kotlin) ;;
  libcxx) packages=(clang-19 libc++-19-dev libc++abi-19-dev) ;;
  windows) packages=(g++-mingw-w64-x86-64-posix wine64 googletest libfmt-dev cmake ninja-build) ;;
  unit) packages=(libgtest-dev libgmock-dev libsimde-dev aapt android-framework-res) ;;
  e2e) packages=(git openssl libonnx-testdata aapt android-framework-res)
    packages+=(mksh toybox openssh-client openssh-server chromium fonts-dejavu-core kotlin) ;;
  venv) packages=(python3-venv) ;;
  java) packages=(default-jdk-headless) ;;
  lint) packages=(git clang-19 clang-format-19 clang-tidy-19 shellcheck) ;;
  fuzz) packages=(clang-19 libclang-rt-19-dev llvm-19 aapt android-framework-res) ;;
  mca) packages=(clang-19 llvm-19) ;;
  *) echo "usage: $0 build|pip|aarch64|android|aar|libcxx|windows|unit|e2e|venv|java|lint|fuzz|mca [--check]" >&2; exit 2 ;;
esac
check=${2:-}

systems='^ID=debian$'
[[ -z $check ]] || systems='^ID(_LIKE)?=.*(debian|ubuntu)'
if ! grep -qsE "$systems" /etc/os-release; then
  echo "This is not Debian, so nothing is installed. Needed, by their Debian names: ${packages[*]}" >&2
  exit 0
fi

missing=()
for package in "${packages[@]}"; do
  [[ $(dpkg-query -W -f '${db:Status-Status} ' "$package" 2>/dev/null) =~ (^| )installed ]] || missing+=("$package")
done
((${#missing[@]})) || exit 0
if [[ -n $check ]]; then
  echo "Some packages are missing. As root, run: apt-get install ${missing[*]}" >&2
  exit 1
fi

as_root=()
if ((EUID != 0)); then
  if ! command -v sudo >/dev/null; then
    echo "Some Debian packages are missing, and there is no sudo. As root, run: apt-get install ${missing[*]}" >&2
    exit 1
  fi
  as_root=(sudo)
fi
echo "Installing Debian packages: ${missing[*]}" >&2
if [[ " ${missing[*]} " == *" openssh-server "* ]]; then
  # The tests start their own on loopback. Debian would start one for the whole network.
  echo "Debian's ssh service stays off until you delete /etc/ssh/sshd_not_to_be_run" >&2
  "${as_root[@]}" install -D -m 644 /dev/null /etc/ssh/sshd_not_to_be_run
fi
apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
# One dead source fails the update, though the others may have all that we need.
"${apt[@]}" update || echo "apt-get update failed; trying with the lists at hand" >&2
"${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null
