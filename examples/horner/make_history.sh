#!/bin/sh
# Makes a repository of a dozen commits in the new folder $1. The eighth gives the kernel 2% more work.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
mkdir "$1"
cd "$1"
git init --quiet --initial-branch main
cp "$here/Makefile" "$here/horner.cu" .
for number in 1 2 3 4 5 6 7 8 9 10 11 12; do
  echo "// Revision $number" >>horner.cu
  if [ "$number" = 8 ]; then
    sed -i 's/degree = 1000/degree = 1020/' horner.cu
  fi
  git add .
  git -c user.name=Example -c user.email=example@example.org commit --quiet --message "Revision $number"
done
