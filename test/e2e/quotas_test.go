package e2e

import (
	"testing"

	"stowage.dev/stowage/test/need"
	"stowage.dev/stowage/test/rig"
)

// The appliance runs in the guest, whose kernel has project quotas: first without the system calls that
// Linux 4.18 lacks, and then with them.
func TestSizesHoldOnXFSAndExt4(t *testing.T) {
	t.Parallel()
	need.Program(t, "mkfs.xfs", "mkfs.ext4")
	guest := rig.SharedGuest(t, 2)
	t.Cleanup(func() {
		_, _ = guest.Try(`cd /run/quotas; umount --force --lazy nfs/*; kill $(cat pid)
			umount --lazy pool/*; rm -f *.img`)
	})
	guest.Runf(t, `
		stowage=%s oldkernel=%s
		mkdir -p /run/quotas; cd /run/quotas
		export STOWAGE_DATA_DIR=$PWD/data
		serve() {
			"$@" $stowage serve --api 127.0.0.5:8460 --iscsi off --nfs 127.0.0.5:12049 --nfs-lease 2s >>log 2>&1 &
			echo $! >pid
			for _ in {1..600}; do grep -q ready log && return; sleep 0.2; done
			cat log; false
		}
		# Writes as root, who would pass an ext4 quota if the gateway kept its privileges.
		put() { dd if=/dev/zero of=nfs/$1/$2 bs=64k count=$((16 * $3)) conv=fsync 2>output; }
		mib() { df --output=size -BM nfs/$1 | tail -1 | tr -dc 0-9; }

		truncate --size 300M xfs.img; truncate --size 32M ext4.img lax.img
		mkfs.xfs -q xfs.img
		for name in ext4 lax; do mkfs.ext4 -q -b 4096 -I 256 -O quota,project $name.img; done
		for name in xfs ext4; do mount --mkdir -o loop,prjquota $name.img pool/$name; done
		mount --mkdir -o loop lax.img pool/lax # Takes limits, and holds none.

		serve $oldkernel
		for each in xfs:project-quota ext4:project-quota lax:counted; do
			name=${each%%:*}
			$stowage pool add $name $PWD/pool/$name >/dev/null
			$stowage volume create $name --type file --size 2MiB --pool $name --allow 127.0.0.0/8 -o json |
				grep "size_method.*${each#*:}"
			mount --mkdir -t nfs -o port=12049 127.0.0.5:/$name nfs/$name
			test $(mib $name) = 2
			put $name big 4 && exit 1
			grep -E 'No space left|quota exceeded' output
			test $(du -k pool/$name/volumes/*/data/big | cut -f1) -le 2048
			rm nfs/$name/big
			for _ in {1..50}; do put $name small 1 && break; sleep 0.2; done # XFS frees in the background.
			test -s nfs/$name/small
		done

		kill $(cat pid); wait $(cat pid); : >log
		serve
		for name in xfs ext4; do
			$stowage snapshot create $name@small
			$stowage volume resize $name 4MiB
			put $name more 2
			test $(mib $name) = 4
			umount nfs/$name
			$stowage volume deny $name 127.0.0.0/8
			$stowage snapshot restore $name@small --yes
			test "$(ls pool/$name/volumes/*/data)" = small
			test $(df --output=size -BM pool/$name/volumes/*/data | tail -1 | tr -dc 0-9) = 4
		done`, rig.Stowage(t), rig.Build(t, "test/oldkernel"))
}
