package inventory

import (
	"errors"
	"path/filepath"
	"testing"
)

// releasedMigrations is the number of migrations that the last release without scopes knows.
const releasedMigrations = 3

func TestAReleaseWithoutScopesRefusesAnInventoryThatHasThem(t *testing.T) {
	db := open(t, filepath.Join(t.TempDir(), FileName))
	must(t, db.CreateToken(Token{Name: "team", Role: "admin", Hash: []byte{1}, Scope: "team=a"}))
	if err := db.migrate(migrations[:releasedMigrations]); !errors.Is(err, ErrNewer) {
		t.Fatalf("got %v", err)
	}
}
