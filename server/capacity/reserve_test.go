package capacity

import (
	"fmt"
	"math/rand/v2"
	"testing"
)

func TestACopyMayNotTakeWhatIsProvisioned(t *testing.T) {
	simulate(t, func(t *testing.T, m *model) {
		m.disk("db", 800, 100)
		first, err := m.Reserve(t.Context(), copyOf(100))
		must(t, err)
		refused(t, m.Check(t.Context(), copyOf(100)), `copy: pool "fast" has 50 MiB available, and this needs 100 MiB `+
			`for a copy of the data (800 MiB are provisioned, copies under way take 100 MiB, and 5% stays free); `+
			"grow the pool, delete snapshots or volumes, or raise its overcommit")
		first.Release()
		must(t, m.Check(t.Context(), copyOf(100)))
		refused(t, m.Check(t.Context(), copyOf(100), copyOf(100)), "has 50 MiB available")

		m.overcommit = 2
		must(t, m.Check(t.Context(), copyOf(800)))
		refused(t, m.Check(t.Context(), copyOf(800), copyOf(100)), "delete snapshots or volumes")
	})
}

func TestANegligibleAmountNeedsNeitherProvisionedSpaceNorTheTrash(t *testing.T) {
	simulate(t, func(t *testing.T, m *model) {
		m.disk("db", 350, 100)
		m.disk("old", 200, 200)
		m.delete("old")
		m.RefreshUsage(t.Context())
		must(t, m.Refresh(t.Context()))
		if !m.IsNegligible(Amount{Bytes: 90 * mib}) || m.IsNegligible(Amount{Bytes: 110 * mib}) {
			t.Error("a quarter of the 400 MiB that nothing claims is not the limit")
		}
	})
}

func TestARestoreUsesWhatItsVolumeHasNotAllocated(t *testing.T) {
	simulate(t, func(t *testing.T, m *model) {
		m.disk("db", 940, 500)
		restore := copyOf(440)
		restore.Volume = idOf("db")
		must(t, m.Check(t.Context(), restore))
		restore.Copy.Bytes = 460 * mib
		refused(t, m.Check(t.Context(), restore), "has 10 MiB available, and this needs 20 MiB")
	})
}

func TestACopyWhoseSourceHasGrownIsCheckedAgain(t *testing.T) {
	simulate(t, func(t *testing.T, m *model) {
		m.disk("db", 800, 100)
		r, err := m.Reserve(t.Context(), copyOf(100))
		must(t, err)
		must(t, r.Confirm(t.Context(), Amount{Bytes: 140 * mib}))
		refused(t, r.Confirm(t.Context(), Amount{Bytes: 160 * mib}), "has 150 MiB available")
		r.Release()
		must(t, m.tryDisk("rest", 150))
	})
}

func TestSpaceThatAVolumeHasJustFreedIsNotProvisionedTwice(t *testing.T) {
	simulate(t, func(t *testing.T, m *model) {
		m.disk("db", 900, 900)
		must(t, m.Refresh(t.Context()))
		m.use("db", Amount{})
		refused(t, m.tryDisk("new", 100), "has 50 MiB available")
	})
}

func TestARequestThatFitsMeasuresNoVolume(t *testing.T) {
	simulate(t, func(t *testing.T, m *model) {
		must(t, m.Refresh(t.Context()))
		for n := range 500 {
			m.disk(fmt.Sprint("v", n), 1, 0)
		}
		if m.refreshes != 1 {
			t.Errorf("usage was refreshed %d times, want once", m.refreshes)
		}
	})
}

func TestInodesAreProvisionedToo(t *testing.T) {
	simulate(t, func(t *testing.T, m *model) {
		_, err := m.provision("many", Amount{100 * mib, 96_000}, 0)
		refused(t, err, "has 95000 inodes available, and this needs 96000 inodes")
		// The first volume gets all that it asks for, and the later ones share what is left by their size.
		for i, want := range []int64{40_000, 18_333, 18_333, 18_333} {
			granted, err := m.provision(fmt.Sprint("v", i), Amount{[]int64{50, 300, 300, 300}[i] * mib, 40_000}, 100)
			must(t, err)
			if granted.Inodes < want || granted.Inodes > want+1 {
				t.Errorf("volume %d has %d inodes, want %d", i, granted.Inodes, want)
			}
		}
	})
}

func TestInodesThatTakeFreeSpaceAreReservedAsBytes(t *testing.T) {
	simulate(t, func(t *testing.T, m *model) {
		m.total.Inodes, m.perInode = 1_000_000, 512
		limit, err := m.provision("files", Amount{940 * mib, 400_000}, 100)
		must(t, err)
		m.use("files", limit)
		if fs, _ := m.Filesystem(); fs.FreeBytes < 0 || limit.Inodes < 100_000 {
			t.Errorf("with its %d inodes, the full volume leaves %d bytes", limit.Inodes, fs.FreeBytes)
		}
	})
}

func TestAnUndeleteNeedsSpaceUnlessThePoolIsFull(t *testing.T) {
	simulate(t, func(t *testing.T, m *model) {
		m.disk("old", 600, 10)
		m.delete("old")
		m.disk("new", 600, 0)
		refused(t, m.tryDisk("old", 600), "has 350 MiB available, and this needs 600 MiB")
		m.addForeign(Amount{Bytes: 990 * mib})
		must(t, m.tryDisk("old", 600))
	})
}

func TestEveryVolumeCanBeFilledAfterAnySequenceOfRequests(t *testing.T) {
	for seed := range uint64(50) {
		simulate(t, func(t *testing.T, m *model) {
			random := rand.New(rand.NewPCG(seed, 0))
			upTo := func(a Amount) Amount { return Amount{random.Int64N(a.Bytes + 1), random.Int64N(a.Inodes + 1)} }
			var running []func()
			for step := range 200 {
				name := fmt.Sprint("v", random.IntN(12))
				item, exists := m.items[idOf(name)]
				switch action := random.IntN(8); {
				case !exists || item.Kind == Trashed || action == 0:
					limit := item.Limit.plus(upTo(Amount{200 * mib, 20_000})).plus(Amount{1, 1})
					_, _ = m.provision(name, limit, item.Limit.Inodes)
				case action == 1:
					m.delete(name)
				case action == 2:
					if r, err := m.Reserve(t.Context(), Request{Copy: item.Used}); err == nil {
						running = append(running, func() {
							m.Put(m.edit(fmt.Sprint("s", step), func(s *Item) { s.Kind, s.Used = Snapshot, item.Used }))
							r.Release()
						})
					}
				case action == 3 && len(running) > 0:
					running[0]()
					running = running[1:]
				default:
					m.use(name, upTo(item.Limit))
				}
			}
			for _, finish := range running {
				finish()
			}
			var worst Amount
			for _, item := range m.items {
				worst = worst.plus(map[Kind]Amount{Volume: item.Limit, Snapshot: item.Used}[item.Kind])
			}
			if !worst.over(m.total).isZero() || worst.Bytes < m.total.Bytes/4 {
				t.Fatalf("seed %d: full volumes and the snapshots would take %v of %v", seed, worst, m.total)
			}
		})
	}
}
