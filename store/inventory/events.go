package inventory

import (
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
)

// Event is a row of the table that server/events writes.
type Event struct {
	ID       int64
	Time     time.Time
	Severity string
	Kind     string
	Message  string
	VolumeID string
	Pool     string
	Token    string
}

// EventQuery selects events. A field that is zero selects all.
type EventQuery struct {
	BeforeID   int64
	AfterID    int64
	VolumeID   string
	Among      IDSet // Of volumes.
	Severities []string
	Limit      int
}

// Events returns events, the newest first.
func (db *DB) Events(q EventQuery) ([]Event, error) {
	query := db.orm.Order("id DESC").Limit(q.Limit).Where(&Event{VolumeID: q.VolumeID})
	query = q.Among.restrict(query, "volume_id")
	if q.BeforeID != 0 {
		query = query.Where("id < ?", q.BeforeID)
	}
	if q.AfterID != 0 {
		query = query.Where("id > ?", q.AfterID)
	}
	if len(q.Severities) > 0 {
		query = query.Where("severity IN ?", q.Severities)
	}
	return find[Event](db, query)
}

// AppendEvents adds events whose IDs rise, and drops those that are more than keep behind the last.
// It is safe to repeat.
func (db *DB) AppendEvents(events []Event, keep int64) error {
	return db.write(func(tx *gorm.DB) error {
		if err := tx.Delete(&Event{}, "id <= ?", events[len(events)-1].ID-keep).Error; err != nil {
			return err
		}
		return tx.Clauses(clause.OnConflict{DoNothing: true}).CreateInBatches(events, rowsPerStatement).Error
	})
}
