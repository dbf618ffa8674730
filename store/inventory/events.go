package inventory

import (
	"slices"
	"strings"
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
	Search     string // In lower case: a part of the message, or a whole kind, token or volume ID.
	Limit      int
}

// Matches reports whether q selects an event that is not stored yet. It agrees with [DB.Events].
func (q EventQuery) Matches(e Event) bool {
	found := strings.Contains(strings.ToLower(e.Message), q.Search) ||
		slices.Contains([]string{e.Kind, e.Token, e.VolumeID}, q.Search)
	return found && (q.BeforeID == 0 || e.ID < q.BeforeID) && e.ID > q.AfterID &&
		(q.VolumeID == "" || e.VolumeID == q.VolumeID) && q.Among.Has(e.VolumeID) &&
		(len(q.Severities) == 0 || slices.Contains(q.Severities, e.Severity))
}

// Events returns events, the newest first.
func (db *DB) Events(q EventQuery) ([]Event, error) {
	return find[Event](db, db.selectEvents(q).Order("id DESC").Limit(q.Limit))
}

// CountEvents returns how many events q selects, whatever its limit.
func (db *DB) CountEvents(q EventQuery) (int, error) {
	var count int64
	if err := db.selectEvents(q).Count(&count).Error; err != nil {
		return 0, db.explain(err)
	}
	return int(count), nil
}

func (db *DB) selectEvents(q EventQuery) *gorm.DB {
	query := db.orm.Model(&Event{}).Where(&Event{VolumeID: q.VolumeID})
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
	if q.Search != "" {
		query = query.Where("(instr(lower(message), ?) > 0 OR ? IN (kind, token, volume_id))", q.Search, q.Search)
	}
	return query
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
