#!/bin/sh
# The device in the folder $DEVICE: adb when it is called so, and otherwise what sshd runs for a login.
# Its file "cut" holds the number of the call at which the connection is lost, and whether early or late in that call.
# With a file "full", what is sent finds no room.

# With a file "windows", it prints as adb.exe does.
if [ -e "$DEVICE/windows" ] && [ -z "$AS_EXE" ]; then
  AS_EXE=1 "$0" "$@" | sed -uz 's/\n/\r\n/g'
  exit
fi

on_device() { env -i /bin/mksh -c ". '$DEVICE/profile'; cd; $1"; }

begin_call() {
  echo "$1" >>"$DEVICE/calls"
  read -r cut_at cut <"$DEVICE/cut"
  [ "$(wc -l <"$DEVICE/calls")" = "$cut_at" ] || cut=
}

cut_shell() {
  if [ "$cut" = early ]; then head -c 100 | on_device "$1"; else on_device "$1"; fi >/dev/null 2>&1
}

if [ "${0##*/}" != adb ]; then
  echo "Welcome to the board"
  begin_call "$SSH_ORIGINAL_COMMAND"
  if [ -n "$cut" ]; then
    cut_shell "$SSH_ORIGINAL_COMMAND"
    kill -KILL "$PPID" # the sshd of this one connection
    exit
  fi
  case $SSH_ORIGINAL_COMMAND in "cat >"*) [ -e "$DEVICE/full" ] && exec cat >/dev/full ;; esac
  on_device "$SSH_ORIGINAL_COMMAND"
  exit
fi

if [ "$1" = devices ]; then
  printf 'List of devices attached\n%s\n\n' "$(cat "$DEVICE/devices")"
  exit
fi
if [ "$1" != -s ] || ! grep -qx "$2	device" "$DEVICE/devices"; then
  echo "adb: device '$2' not found" >&2
  exit 1
fi
here() { printf %s "$1" | sed "s|/data/local/tmp|$DEVICE/home|g"; }
begin_call "$3 $2"
case $3 in
  shell)
    # Like adb, it ends with 0 when the cable is pulled.
    [ -n "$cut" ] && { cut_shell "$(here "$4")"; exit 0; }
    on_device "$(here "$4")" ;;
  push)
    if [ -e "$DEVICE/full" ]; then
      echo "adb: error: failed to copy '$4' to '$5': remote write failed: No space left on device"
      exit 1
    fi
    if [ "$cut" = early ]; then head -c 100 "$4" >"$(here "$5")"; else cp "$4" "$(here "$5")" || exit; fi
    [ -z "$cut" ] || { echo "adb: error: failed to read copy response"; exit 1; } ;;
  forward)
    if [ "$4" = --remove ]; then
      kill "$(cat "$DEVICE/forwarder")" && rm "$DEVICE/forwarder"
    else
      python3 "$(dirname "$(realpath "$0")")/fake_forward.py" "${5#tcp:}" "${6#tcp:}" >"$DEVICE/forwarder"
    fi ;;
  pull) [ -z "$cut" ] && cp "$(here "$4")" "$5" ;;
  *) exit 1 ;;
esac
