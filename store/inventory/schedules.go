package inventory

import "gorm.io/gorm"

// Schedule is a row of the table that server/schedule writes.
type Schedule struct {
	Name   string `gorm:"primaryKey"`
	Record string // JSON.
}

// Schedules returns all schedules.
func (db *DB) Schedules() ([]Schedule, error) { return find[Schedule](db, db.orm) }

// SaveSchedule adds or replaces a schedule.
func (db *DB) SaveSchedule(schedule Schedule) error {
	return db.writeEach(upsert([]Schedule{schedule}))
}

// DeleteSchedule removes a schedule, if it is there.
func (db *DB) DeleteSchedule(name string) error {
	return db.write(func(tx *gorm.DB) error { return tx.Delete(&Schedule{}, "name = ?", name).Error })
}
