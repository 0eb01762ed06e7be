#!/usr/bin/env bash
# make-aar.sh BUILD OUT: packs BUILD's libhexcast.so with the Java and Kotlin classes as an Android library. OUT becomes
# a Maven repository that holds it.
set -euo pipefail
build=$(realpath "$1")
out=$(realpath -m "$2")
cd "$(dirname "$0")/.."
version=$(sed -n 's/^project(hexcast VERSION \([0-9.]*\).*/\1/p' CMakeLists.txt)
place=$out/hexcast/hexcast/$version
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

mkdir -p "$place" "$work"/{classes,aar/jni/arm64-v8a}
javac --release 8 -Xlint:all,-options -Werror -d "$work/classes" java/hexcast/*.java
kotlinc -jvm-target 1.8 -module-name hexcast -cp "$work/classes" -d "$work/classes" kotlin
jar --create --no-manifest --file "$work/aar/classes.jar" -C "$work/classes" .
cp "$build/libhexcast.so" "$work/aar/jni/arm64-v8a"
cp android/AndroidManifest.xml android/proguard.txt "$work/aar"
touch "$work/aar/R.txt"
scripts/collect-vcpkg-licences.sh "$build" "$work/aar/assets/hexcast-licences"
jar --create --no-manifest --file "$place/hexcast-$version.aar" -C "$work/aar" .
sed "s/@VERSION@/$version/" android/hexcast.pom >"$place/hexcast-$version.pom"
echo "$place/hexcast-$version.aar"
