package inventory

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
)

func TestASharedInventoryHasARollbackJournalAndConvertsBothWays(t *testing.T) {
	const writers = 8
	path := filepath.Join(t.TempDir(), FileName)
	for round, mode := range []string{"wal", "persist", "persist", "wal"} {
		db, err := map[string]func(string) (*DB, error){"wal": Open, "persist": OpenShared}[mode](path)
		must(t, err)
		var calls sync.WaitGroup
		for i := range writers {
			calls.Go(func() {
				name := fmt.Sprint(round, "-", i)
				if err := db.Save(Records{Pools: []Pool{{Name: name, ID: name, Path: name}}}); err != nil {
					t.Error(err)
				}
				if _, err := db.Load(); err != nil {
					t.Error(err)
				}
			})
		}
		calls.Wait()
		var got string
		must(t, db.orm.Raw("PRAGMA journal_mode").Scan(&got).Error)
		rows, err := db.Load()
		must(t, err)
		_, noLog := os.Stat(path + "-wal")
		if got != mode || (noLog == nil) != (mode == "wal") || len(rows.Pools) != writers*(round+1) {
			t.Errorf("round %d: the mode is %s, there are %d rows, and the log: %v", round, got, len(rows.Pools), noLog)
		}
		must(t, db.Close())
	}
}
