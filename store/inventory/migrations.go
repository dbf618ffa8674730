package inventory

import (
	"fmt"

	"gorm.io/gorm"
)

// migrations holds the schema. Number N is at index N-1, and SQLite's user_version says how many have
// been applied. Add to the end; never change one that has been released.
var migrations = []string{
	// 1: tokens and events.
	`CREATE TABLE tokens (
		name       TEXT PRIMARY KEY,
		role       TEXT NOT NULL,
		hash       BLOB NOT NULL UNIQUE,
		created_at DATETIME NOT NULL
	);
	CREATE TABLE events (
		id        INTEGER PRIMARY KEY,
		time      DATETIME NOT NULL,
		severity  TEXT NOT NULL,
		kind      TEXT NOT NULL,
		message   TEXT NOT NULL,
		volume_id TEXT NOT NULL,
		pool      TEXT NOT NULL,
		token     TEXT NOT NULL
	);
	CREATE INDEX events_by_volume ON events (volume_id, id);`,
}

// migrate applies the steps that the file lacks, all or none.
func (db *DB) migrate(steps []string) error {
	var version int
	if err := db.orm.Raw("PRAGMA user_version").Scan(&version).Error; err != nil {
		return err
	}
	switch {
	case version < 0:
		return db.damaged(fmt.Errorf("its schema is number %d", version))
	case version > len(steps):
		return fmt.Errorf("the inventory %s %w: its schema is number %d, and this version knows up to %d; install the newer version again",
			db.path, ErrNewer, version, len(steps))
	case version == len(steps):
		return nil
	}
	return db.write(func(tx *gorm.DB) error {
		for _, step := range steps[version:] {
			if err := tx.Exec(step).Error; err != nil {
				return err
			}
		}
		return tx.Exec(fmt.Sprintf("PRAGMA user_version = %d", len(steps))).Error
	})
}
