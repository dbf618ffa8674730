# smbd runs this as `hook PID ALIAS VOLUME TOKEN` before a tree connect, and without TOKEN after its end.
dir=${0%/*}
mark=$dir/marks/$3_$1_$2

# Samba would open a device node, and so lead out of the volume. None can be made once a volume is shared,
# so each folder is searched only once.
holds_no_device() {
  folder=$(stat -Lc %i-%W "$dir/shares/$1") || return
  grep -qsxF "$folder" "$dir/searched/$1" && return
  if [ -n "$(find "$dir/shares/$1/" \( -type b -o -type c \) -printf x -quit 2>/dev/null)" ]; then
    echo "volume $1 holds a device node, so it is not shared; remove what 'find -type b,c' lists in it" >&2
    return 1
  fi
  echo "$folder" >"$dir/searched/$1"
}

# The mark comes before the check. The gateway does the two the other way round, so either it sees the
# mark, or this sees that the token is gone.
if [ $# -eq 4 ]; then
  echo "$4" >>"$mark" || exit 1
  grep -qsF "$4" "$dir/clients/$2.conf" && holds_no_device "$3" && exit 0
fi
echo - >>"$mark"
[ $# -eq 3 ]
