package e2e

import (
	"fmt"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/rig"
)

// nfsPair returns an appliance, and one of its volumes in both shared guests.
func nfsPair(t *testing.T, version nfsVersion) (*rig.Appliance, guestMount, guestMount) {
	one, two := rig.SharedGuest(t, 1), rig.SharedGuest(t, 2)
	a := rig.Start(t, rig.Options{})
	version.create(a, "shared", wholeLab)
	return a, version.mount(t, a, one, "shared"), version.mount(t, a, two, "shared")
}

// signal names a file of the guest's own, by which its scripts tell each other how far they are.
func (m guestMount) signal(name string) string { return m.dir + "." + name }

func (m guestMount) await(t *testing.T, signal string) {
	t.Helper()
	m.guest.Runf(t, "until [[ -e %s ]]; do sleep 0.2; done", m.signal(signal))
}

// Linux fails every write under a lock that it has lost, so the holder's own writes show that it kept it.
func TestNFSLockKeepsAnotherGuestOutAcrossACrash(t *testing.T) {
	eachNFSVersion(t, true, func(t *testing.T, version nfsVersion) {
		a, one, two := nfsPair(t, version)
		holder := one.guest.Background(t, one.inside(fmt.Sprintf(`
exec 3>>file; flock 3; echo first >&3; sync file; touch %s
until [[ -e %s ]]; do dd if=/dev/zero bs=1 count=1 conv=fsync status=none >&3; sleep 0.5; done
echo last >&3`, one.signal("locked"), one.signal("release"))))
		one.await(t, "locked")

		const keptOut = `status=0; flock --nonblock --conflict-exit-code 75 file true || status=$?; same $status 75`
		two.run(t, keptOut)
		a.Crash()
		two.run(t, keptOut)

		waiter := two.guest.Background(t, two.inside(fmt.Sprintf(
			`exec 3>>file; touch %s; flock 3; same "$(tr -d '\0' <file | xargs)" 'first last'`, two.signal("waiting"))))
		two.await(t, "waiting")
		one.guest.Run(t, "sleep 1; touch "+one.signal("release"))
		holder()
		waiter()
	})
}

// Each guest answers the other's number as soon as it sees it. The files keep their size, so only the change
// attribute can tell a client that its cache is old. Version 3 has only times, so there a guest waits out their tick.
// Each guest writes a file of its own, because a client takes a change that overlaps its own write for that write.
const nfsPingPong = `/usr/bin/python3 -S -c '
import os, time
for turn in range(%d, 40, 2):
    deadline = time.time() + 120
    while int(open(f"ball{turn %% 2}").read()) != turn:
        assert time.time() < deadline, f"the other guest never showed turn {turn}"
        time.sleep(0.01)
    time.sleep(%g)
    with open(f"ball{1 - turn %% 2}", "r+") as ball: ball.write(f"{turn + 1:04}")'`

func TestNFSCloseToOpenBetweenGuests(t *testing.T) {
	eachNFSVersion(t, false, func(t *testing.T, version nfsVersion) {
		_, one, two := nfsPair(t, version)
		one.run(t, "printf 0000 | tee ball0 ball1")
		var pauseSeconds float64
		if version.protocol == api.ProtocolNFS3 {
			pauseSeconds = 0.05
		}
		other := two.guest.Background(t, two.inside(fmt.Sprintf(nfsPingPong, 1, pauseSeconds)))
		one.run(t, fmt.Sprintf(nfsPingPong, 0, pauseSeconds))
		other()
	})
}

// Each transaction counts the rows before it adds one, so a lost lock shows as a repeated count. Halfway, a
// writer signals from inside a transaction and keeps its lock until it is told to go on.
const nfsWriter = `/usr/bin/python3 -S -c '
import os, sqlite3, time
db = sqlite3.connect("db", timeout=400, isolation_level=None)
for i in range(20):
    db.execute("BEGIN IMMEDIATE")
    db.execute("INSERT INTO rows SELECT count(*), randomblob(2000) FROM rows")
    if i == 10:
        open("%s", "w").close()
        while not os.path.exists("%s"): time.sleep(0.1)
    db.execute("COMMIT")
    time.sleep(0.02)'`

func TestNFSTwoGuestsWriteOneDatabaseThroughACrash(t *testing.T) {
	eachNFSVersion(t, true, func(t *testing.T, version nfsVersion) {
		a, one, two := nfsPair(t, version)
		one.run(t, "sqlite3 db 'CREATE TABLE rows (seen INTEGER, filler BLOB)'")
		first := one.guest.Background(t, one.inside(fmt.Sprintf(nfsWriter, one.signal("halfway"), one.signal("go"))))
		second := two.guest.Background(t,
			two.inside(fmt.Sprintf(nfsWriter, two.signal("halfway"), two.signal("halfway"))))
		one.await(t, "halfway")
		a.Kill()
		one.guest.Run(t, "touch "+one.signal("go"))
		a.Start()
		first()
		second()
		two.run(t, `query='PRAGMA integrity_check; SELECT count(*), count(DISTINCT seen) FROM rows'
			same "$(sqlite3 db "$query" | xargs)" 'ok 40|40'`)
	})
}

// One guest dies for all versions, since a boot is dear.
func TestNFSADeadGuestsLockPassesOn(t *testing.T) {
	t.Parallel()
	a := rig.Start(t, rig.Options{Args: []string{"--nfs-lease", "20s"}})
	nfsLatest.create(a, "shared", wholeLab)
	doomed, survivor := rig.NewGuest(t), rig.SharedGuest(t, 2)
	var waiters []func() string
	for _, version := range nfsVersions {
		if !version.locks {
			continue
		}
		held, m := version.prepareMount(a, doomed, "shared"), version.mount(t, a, survivor, "shared")
		doomed.Run(t, held.command+"\n"+held.inside(fmt.Sprintf("exec 3>%s; flock 3; sleep 3600 &>/dev/null &",
			version.name)))
		m.run(t, fmt.Sprintf("status=0; flock --nonblock --conflict-exit-code 75 %s true || status=$?; same $status 75",
			version.name))
		waiters = append(waiters, survivor.Background(t, m.inside(fmt.Sprintf("flock %s echo taken", version.name))))
	}
	doomed.Kill()
	for _, wait := range waiters {
		wait()
	}
}
