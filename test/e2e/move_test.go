package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/need"
	"stowage.dev/stowage/test/rig"
)

// verifiedLoad has one qemu-io session overwrite 16 blocks in turn, and read each back a round later. A wrong pattern
// or an I/O error fails the test. The stop function returns the commands that verify the blocks.
func verifiedLoad(t *testing.T, volume api.Volume) (rounds *atomic.Int64, stop func() []string) {
	command := exec.Command("qemu-io", "-f", "raw", iscsiURL(volume))
	input, err := command.StdinPipe()
	must(t, err)
	output, err := command.StdoutPipe()
	must(t, err)
	command.Stderr = command.Stdout
	must(t, command.Start())
	replies := bufio.NewReader(output)
	run := func(line string) bool { // qemu-io prompts for each line.
		_, _ = fmt.Fprintln(input, line)
		reply, err := replies.ReadString('>')
		if err != nil || strings.TrimSpace(reply) != "qemu-io>" {
			t.Errorf("qemu-io answered %q to %q: %v", reply, line, err)
		}
		return !t.Failed()
	}
	_, _ = replies.ReadString('>')

	rounds = new(atomic.Int64)
	var stopped atomic.Bool
	checks, done := make([]string, 16), make(chan struct{})
	go func() {
		defer close(done)
		for ; !stopped.Load(); rounds.Add(1) {
			for i, check := range checks {
				block := fmt.Sprintf("-q -P %d %dk 36k", (int(rounds.Load())+i)%255+1, i*2000)
				if checks[i] = "read " + block; check != "" && !run(check) || !run("write "+block) {
					return
				}
			}
		}
	}()
	stop = sync.OnceValue(func() []string {
		stopped.Store(true)
		<-done
		must(t, errors.Join(input.Close(), command.Wait()))
		return checks
	})
	t.Cleanup(func() { stop() })
	return rounds, stop
}

func TestADiskMovesUnderAVerifiedLoad(t *testing.T) {
	t.Parallel()
	need.Program(t, "qemu-io")
	a := rig.Start(t, rig.Options{})
	a.CLI("pool", "add", "new", rig.TempDir(t))
	createOpen(a, "db", "--type", "block", "--size", "64MiB", "--chap", "--cache", "writeback")
	onDisk(t, a, "db", "write -P 7 40M 8M")
	a.CLI("snapshot", "create", "db@before")
	before := a.Volume("db")
	rounds, stop := verifiedLoad(t, before)
	awaitRounds := func() {
		seen := rounds.Load()
		rig.Eventually(t, "the load goes on", func() bool { return rounds.Load() > seen+1 || t.Failed() })
	}
	awaitRounds()
	sessions := strings.Count(a.Log(), "iSCSI session began")

	for _, args := range [][]string{
		{"volume", "move", "db", "--pool", "new"}, {"volume", "rename", "db", "data"},
		{"pool", "drain", "new", "--to", "default"}, {"volume", "move", "data", "--pool", "new"},
	} {
		a.CLI(args...)
		awaitRounds()
	}
	if now := strings.Count(a.Log(), "iSCSI session began"); now != sessions || sessions == 0 {
		t.Errorf("there were %d logins before the moves, and %d after", sessions, now)
	}
	checks := stop()
	a.Kill()
	a.Start()
	if after := a.Volume("data"); after.Pool != "new" || iscsiURL(after) != iscsiURL(before) {
		t.Fatalf("after the moves, the appliance has %+v", after)
	}
	onDisk(t, a, "data", append(checks, "read -P 7 40M 8M")...)
	createOpen(a, "old", "--from", "data@before")
	onDisk(t, a, "old", "read -P 0 0 40M", "read -P 7 40M 8M")
}

func TestAMountedVolumeIsRenamedAndMovesOnceItIsUnmounted(t *testing.T) {
	t.Parallel()
	guest, a := rig.SharedGuest(t, 1), rig.Start(t, rig.Options{})
	a.CLI("pool", "add", "new", rig.TempDir(t))
	createOpen(a, "web", "--type", "file", "--size", "64MiB")
	dir := mountInGuest(t, guest, a, "web")
	guest.Runf(t, "cd %s && echo first > kept && echo first > changed && touch removed && sync", dir)
	a.CLI("volume", "rename", "web", "site")

	moved := make(chan error, 1)
	go func() {
		_, err := a.TryCLI("volume", "move", "site", "--pool", "new")
		moved <- err
	}()
	rig.Eventually(t, "the move waits", func() bool { return strings.Contains(a.CLI("events"), "waits to switch") })
	guest.Runf(t, "cd %s && echo later > changed && rm removed && ln kept link && cd / && umount %[1]s", dir)
	must(t, <-moved)
	dir = mountInGuest(t, guest, a, "site")
	found := guest.Runf(t, "cd %s && echo * $(cat *) $(stat -c %%h *)", dir)
	if want := "changed kept link later first first 1 2 2"; strings.TrimSpace(found) != want {
		t.Errorf("the volume holds %q, want %q", found, want)
	}
	if pool := a.Volume("site").Pool; pool != "new" {
		t.Errorf("the volume is in pool %q", pool)
	}
}

func TestAnImageIsImportedServedAndExported(t *testing.T) {
	t.Parallel()
	need.Program(t, "qemu-img", "qemu-io")
	a, dir := rig.Start(t, rig.Options{}), rig.TempDir(t)
	image, exported := filepath.Join(dir, "vm.qcow2"), filepath.Join(dir, "vm.img")
	rig.Run(t, "qemu-img", "create", "-q", "-f", "qcow2", image, "1G")
	rig.Run(t, "qemu-io", "-c", "write -P 1 0 1M", "-c", "write -P 2 1000M 64k", image)
	rig.Run(t, "qemu-img", "create", "-q", "-f", "qcow2", "-b", image, "-F", "qcow2", image+".overlay")
	refusedWith(t, a, "has a backing file", "volume", "import", "vm", image+".overlay")

	a.CLI("volume", "import", "vm", image, "--allow", rig.Network)
	onDisk(t, a, "vm", "read -P 1 0 1M", "read -P 0 1M 1M", "read -P 2 1000M 64k", "write -P 3 500M 4k")
	rig.Run(t, "qemu-io", "-c", "write -P 3 500M 4k", image)
	a.CLI("volume", "export", "vm", exported)
	rig.Run(t, "qemu-img", "compare", "-F", "raw", image, exported)
	var stat unix.Stat_t
	if must(t, unix.Stat(exported, &stat)); stat.Size != 1<<30 || stat.Blocks*512 > 2<<20 {
		t.Errorf("the export has %d bytes in %d blocks", stat.Size, stat.Blocks)
	}
}

func TestATarIsImportedServedAndExported(t *testing.T) {
	t.Parallel()
	need.Program(t, "tar", "setfacl", "setfattr")
	guest, a, dir := rig.SharedGuest(t, 1), rig.Start(t, rig.Options{}), rig.TempDir(t)
	must(t, os.Mkdir(filepath.Join(dir, "from"), 0o755))
	shell := func(script string) string { return rig.Run(t, "bash", "-euc", "cd "+dir+"; "+script) }
	shell(`cd from; mkdir dir; echo text > dir/file; ln dir/file hard; ln -s dir/file soft
		truncate -s 8G holes; echo end >> holes; chown 1234:5678 hard; chmod 2640 hard
		setfattr -n user.note -v kept hard; setfacl -m u:4321:r hard; touch -d '2001-02-03 04:05:06.789' hard
		tar -czSf ../in.tar.gz --xattrs --acls .`)
	a.CLI("volume", "import", "web", filepath.Join(dir, "in.tar.gz"), "--allow", rig.Network)
	found := guest.Runf(t, "cd %s && echo $(cat soft) $(stat -c '%%u:%%g %%a %%h' hard) $(tail -c 4 holes)",
		mountInGuest(t, guest, a, "web"))
	if want := "text 1234:5678 2640 2 end"; strings.TrimSpace(found) != want {
		t.Errorf("the client sees %q, want %q", found, want)
	}

	a.CLI("volume", "export", "web", filepath.Join(dir, "out.tar"))
	shell(`mkdir to; tar -xpf out.tar --xattrs --acls -C to; [ "$(du -sm to | cut -f1)" -lt 2 ]`)
	const describe = `; find . -printf '%p %y %m %U:%G %n %l %T@\n' | sort; getfattr -d -m - -e hex hard; cat hard
		stat -c %s holes; tail -c 4 holes`
	if from, to := shell("cd from"+describe), shell("cd to"+describe); from != to {
		t.Errorf("the export holds\n%s\nwant\n%s", to, from)
	}
}

func TestAShareFollowsARenameAndAMove(t *testing.T) {
	a, dir := startSMB(t), rig.TempDir(t)
	a.CLI("pool", "add", "new", rig.TempDir(t))
	must(t, os.WriteFile(filepath.Join(dir, "note"), []byte("imported text"), 0o644))
	must(t, os.Chmod(dir, 0o755))
	a.CLI("volume", "import", "docs", dir, "--protocols", "smb", "--allow", rig.Network)
	a.CLI("snapshot", "create", "docs@monday")
	old := a.Volume("docs").SMB
	_, err := smbclient(old, old, "ls .snapshots/monday/note")
	must(t, err)

	whenFree(t, a, "volume", "rename", "docs", "papers")
	a.CLI("volume", "move", "papers", "--pool", "new")
	if _, err := smbclient(old, old, "ls"); err == nil {
		t.Error("the share still has its old name")
	}
	found, err := smbclient(a.Volume("papers").SMB, old, "get note -; get .snapshots/monday/note -")
	if must(t, err); strings.Count(found, "imported text") != 2 {
		t.Errorf("the share and its snapshot hold %q", found)
	}
}
