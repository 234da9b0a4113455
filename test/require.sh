#!/bin/sh
# Checks that the programs named as arguments are installed, so that a test run does not fail
# minutes in for want of one. It names all that are missing, and the command that installs them.

missing='' packages=''
need() { # PROGRAM, what it is for, its Debian package, and a command that works if it is usable
  program=$1 purpose=$2 package=$3
  shift 3
  if ! "$@" >/dev/null 2>&1; then
    missing="$missing  $program, $purpose
"
    packages="$packages${package:+ $package}"
  fi
}

for name in "$@"; do
  case $name in
    go) need go 'to build; get 1.26 or later from https://go.dev/dl/' '' go version ;;
    cc) need 'a C compiler' "for Go's race detector" build-essential ${CC:-gcc} --version ;;
    java) need java 'to run ZooKeeper' default-jdk-headless java -version ;;
    javac) need javac 'to compile Java' default-jdk-headless javac -version ;;
    mvn) need mvn 'to fetch ZooKeeper and other Java libraries' maven command -v mvn ;;
    unshare) need unshare 'to give a bookie a small filesystem of its own' util-linux command -v unshare ;;
    git) need git 'to build the last release' git git --version ;;
    python3) need python3 'with venv, to run the Python example' python3-venv python3 -c 'import ensurepip, venv' ;;
    chromium) need chromium 'to load the status page' chromium command -v chromium ;;
    kcat) need kcat 'as a Kafka client' kcat command -v kcat ;;
    openssl) need openssl 'to make certificates' openssl openssl version ;;
    *) echo "$0 does not know how to check for $name" >&2; exit 2 ;;
  esac
done

[ -n "$missing" ] || exit 0
printf 'This target needs programs that are missing:\n%s' "$missing" >&2
if [ -n "$packages" ]; then
  printf 'On Debian or Ubuntu, install them with:\n  sudo apt-get install%s\n' "$packages" >&2
fi
exit 1
