package capacity

import (
	"strings"
	"testing"
	"time"
)

// withTrash fills the trash with an empty volume, and then with three of 200 MiB each.
func withTrash(m *model) {
	m.disk("empty", 10, 0)
	m.delete("empty")
	for _, name := range []string{"oldest", "middle", "latest"} {
		m.disk(name, 200, 200)
		m.delete(name)
	}
}

func TestTheTrashStaysUntilItsBlocksAreNeeded(t *testing.T) {
	simulate(t, func(t *testing.T, m *model) {
		withTrash(m)
		m.disk("new", 900, 340)
		refused(t, m.Check(t.Context(), copyOf(340)), "has 50 MiB available")
		m.Maintain(t.Context())
		m.requireEvicted()

		m.use("new", Amount{Bytes: 360 * mib})
		m.Maintain(t.Context())
		m.requireEvicted("oldest")
	})
}

func TestACopyEvictsWhatItNeedsOnceItRuns(t *testing.T) {
	simulate(t, func(t *testing.T, m *model) {
		withTrash(m)
		m.freeDelay = 5 * time.Second
		m.disk("db", 350, 350)
		r, err := m.Reserve(t.Context(), copyOf(350))
		must(t, err)
		m.requireEvicted()
		r.MakeSpace(t.Context())
		m.requireEvicted("oldest", "middle")
		if fs, _ := m.Filesystem(); fs.FreeBytes < 350*mib {
			t.Errorf("the copy began with %d bytes free", fs.FreeBytes)
		}
	})
}

func TestAWriteWaitsForSpaceThatIsSlowToShow(t *testing.T) {
	simulate(t, func(t *testing.T, m *model) {
		withTrash(m)
		m.freeDelay = 5 * time.Second
		go m.Run(time.Hour)
		m.disk("new", 900, 400)
		if !m.WaitForSpace(idOf("new"), mib) {
			t.Fatal("the write was not told to try again")
		}
		m.requireEvicted("oldest")

		// One write is past the volume's quota, and the other is large but within it.
		must(t, m.Refresh(t.Context()))
		if m.WaitForSpace(idOf("new"), 550*mib) || !m.WaitForSpace(idOf("new"), 300*mib) {
			t.Fatal("a write waited for the wrong reason")
		}
		m.requireEvicted("oldest", "middle")
	})
}

func TestAShortageOfInodesEvictsOnlyWhatHasInodes(t *testing.T) {
	simulate(t, func(t *testing.T, m *model) {
		withTrash(m)
		for _, name := range []string{"old-files", "files"} {
			_, err := m.provision(name, Amount{10 * mib, 90_000}, 0)
			must(t, err)
			m.use(name, Amount{mib, 49_000})
			if name == "old-files" {
				m.delete(name)
			}
		}
		m.Maintain(t.Context())
		m.requireEvicted("old-files")
	})
}

func TestOtherProgramsFilesEvictNoMoreThanTheVolumesCouldWrite(t *testing.T) {
	simulate(t, func(t *testing.T, m *model) {
		withTrash(m)
		m.disk("small", 20, 0)
		m.addForeign(Amount{Bytes: 375 * mib})
		m.Maintain(t.Context())
		m.requireEvicted()
		m.addForeign(Amount{Bytes: 10 * mib})
		m.Maintain(t.Context())
		m.requireEvicted("oldest")
	})
}

func TestADeleteIsFinalIfTheVolumeWouldBeEvictedAtOnce(t *testing.T) {
	simulate(t, func(t *testing.T, m *model) {
		m.disk("idle", 100, 0)
		m.disk("one", 100, 100)
		m.disk("two", 100, 100)
		final := func() [3]bool {
			must(t, m.Refresh(t.Context()))
			return [3]bool{m.DeleteIsFinal(idOf("idle")), m.DeleteIsFinal(idOf("one")), m.DeleteIsFinal(idOf("two"))}
		}
		roomy := final()
		m.addForeign(Amount{Bytes: 790 * mib})
		full := final()
		m.delete("one")
		if after := final(); roomy != [3]bool{} || full != [3]bool{false, true, true} || after != [3]bool{} {
			t.Errorf("got %v with space, %v on a full pool, and %v with one volume in the trash", roomy, full, after)
		}
		m.Maintain(t.Context())
		m.requireEvicted("one")
	})
}

func TestEachShortageRaisesOneAlert(t *testing.T) {
	simulate(t, func(t *testing.T, m *model) {
		_, err := m.provision("files", Amount{900 * mib, 90_000}, 0)
		must(t, err)
		m.addForeign(Amount{Bytes: 90 * mib})
		m.requireAlerts()
		m.addForeign(Amount{Bytes: 30 * mib})
		m.requireAlerts(`pool.overcommitted: pool "fast" no longer guarantees that every volume can be filled, ` +
			`since it is 20 MiB short; remove other programs' files`)
		m.use("files", Amount{690 * mib, 86_000})
		m.requireAlerts(`volume.filling: volume "files" has used 86000 of its 90000 inodes`,
			`pool.filling: pool "fast" is 81% full`, `pool.filling: pool "fast" has used 86% of its inodes`)
		m.use("files", Amount{670 * mib, 85_000})
		m.requireAlerts()
		lasting := len(m.Alerts())
		m.addForeign(Amount{Bytes: -120 * mib})
		m.use("files", Amount{})
		if m.requireAlerts(); lasting != 4 || len(m.Alerts()) != 0 {
			t.Errorf("%d alerts lasted, want 4; and %v remain", lasting, m.Alerts())
		}
	})
}

func TestTheAlertForAFillingPoolNamesWhatWouldFreeSpace(t *testing.T) {
	simulate(t, func(t *testing.T, m *model) {
		m.disk("old", 300, 300)
		m.disk("db", 600, 550)
		m.requireAlerts(`pool.filling: pool "fast" is 85% full, with 150 MiB free; grow it, or delete and purge`)
		m.delete("old")
		if alerts := m.Alerts(); len(alerts) != 1 || !strings.Contains(alerts[0].Message, "purge the trash (300 MiB)") {
			t.Errorf("after a delete, the alerts are %v", alerts)
		}
	})
}
