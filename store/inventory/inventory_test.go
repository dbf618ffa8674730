package inventory

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, path string) *DB {
	t.Helper()
	db, err := Open(path)
	must(t, err)
	t.Cleanup(func() { must(t, db.Close()) })
	return db
}

func TestOpenIsDurableAndPrivateWhateverThePath(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "a b?mode=ro#100%")
	must(t, os.Mkdir(dir, 0o755))
	db := open(t, filepath.Join(dir, FileName))
	for pragma, want := range map[string]string{"journal_mode": "wal", "synchronous": "2", "foreign_keys": "1"} {
		var got string
		must(t, db.orm.Raw("PRAGMA "+pragma).Scan(&got).Error)
		if got != want {
			t.Errorf("%s is %s, want %s", pragma, got, want)
		}
	}
	for _, suffix := range []string{"", "-wal"} {
		info, err := os.Stat(filepath.Join(dir, FileName+suffix))
		must(t, err)
		if info.Mode().Perm() != 0o600 {
			t.Errorf("%s has mode %v", info.Name(), info.Mode())
		}
	}
}

func TestTokensOutliveARestart(t *testing.T) {
	path := filepath.Join(t.TempDir(), FileName)
	db := open(t, path)
	kept := Token{Name: "ops", Role: "admin", Hash: []byte{1, 0, 2}, CreatedAt: time.Now()}
	must(t, db.CreateToken(kept))
	must(t, db.CreateToken(Token{Name: "old", Role: "viewer", Hash: []byte{3}}))
	if err := db.CreateToken(Token{Name: "ops", Hash: []byte{4}}); !errors.Is(err, ErrExists) {
		t.Fatalf("a taken name gave %v", err)
	}
	must(t, db.DeleteToken("old"))
	must(t, db.Close())

	tokens, err := open(t, path).Tokens()
	must(t, err)
	if diff := cmp.Diff([]Token{kept}, tokens); diff != "" {
		t.Fatal(diff)
	}
}

func TestMigrationsAreAllOrNothingAndANewerSchemaIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), FileName)
	db := open(t, path)
	next := append(slices.Clone(migrations), "CREATE TABLE later (n INTEGER)")
	if db.migrate(append(next, "not SQL")) == nil {
		t.Fatal("a broken step passed")
	}
	must(t, db.migrate(next)) // It would fail if the table had stayed.
	must(t, db.Close())

	before, err := os.ReadFile(path)
	must(t, err)
	if _, err := Open(path); !errors.Is(err, ErrNewer) {
		t.Fatalf("got %v", err)
	}
	if after, _ := os.ReadFile(path); !bytes.Equal(before, after) {
		t.Fatal("the refusal changed the file")
	}
}

func TestDamageIsReportedWithTheWayOut(t *testing.T) {
	for name, damage := range map[string]func([]byte) []byte{
		"not a database": func([]byte) []byte { return bytes.Repeat([]byte("text "), 1000) },
		"cut short":      func(file []byte) []byte { return file[:len(file)/2] },
		"a page of noise": func(file []byte) []byte {
			copy(file[4096:], bytes.Repeat([]byte{0xA5}, 4096))
			return file
		},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), FileName)
			must(t, open(t, path).Close())
			file, err := os.ReadFile(path)
			must(t, err)
			must(t, os.WriteFile(path, damage(file), 0o600))
			if _, err = Open(path); !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), "stowage recover") {
				t.Fatalf("got %v", err)
			}
		})
	}
}

func TestOnlyTheLatestEventsAreKept(t *testing.T) {
	db := open(t, filepath.Join(t.TempDir(), FileName))
	for id := int64(1); id < 10; id += 2 {
		batch := []Event{{ID: id}, {ID: id + 1}}
		must(t, db.AppendEvents(batch, 3))
		must(t, db.AppendEvents(batch, 3))
	}
	events, err := db.Events(EventQuery{Limit: 100})
	must(t, err)
	if len(events) != 3 || events[0].ID != 10 || events[2].ID != 8 {
		t.Fatalf("got %+v", events)
	}
}
