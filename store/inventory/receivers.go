package inventory

import (
	"time"

	"gorm.io/gorm"
)

// Receiver is a row of the table of settings that server/notify writes.
type Receiver struct {
	Name   string `gorm:"primaryKey"`
	Record string // JSON. It holds secrets.
}

// ReceiverCursor records the last of this inventory's events that was delivered to a receiver.
type ReceiverCursor struct {
	Name        string `gorm:"primaryKey"`
	EventID     int64
	DeliveredAt *time.Time
}

// Receivers returns all receivers.
func (db *DB) Receivers() ([]Receiver, error) { return find[Receiver](db, db.orm) }

// ReceiverCursors returns all cursors.
func (db *DB) ReceiverCursors() ([]ReceiverCursor, error) { return find[ReceiverCursor](db, db.orm) }

// SaveReceiver adds or replaces a receiver and its cursor, atomically.
func (db *DB) SaveReceiver(receiver Receiver, cursor ReceiverCursor) error {
	return db.writeEach(upsert([]Receiver{receiver}), upsert([]ReceiverCursor{cursor}))
}

// SaveReceiverCursor adds or replaces a cursor.
func (db *DB) SaveReceiverCursor(cursor ReceiverCursor) error {
	return db.writeEach(upsert([]ReceiverCursor{cursor}))
}

// DeleteReceiver removes a receiver and its cursor, if they are there.
func (db *DB) DeleteReceiver(name string) error {
	return db.write(func(tx *gorm.DB) error {
		if err := tx.Delete(&Receiver{}, "name = ?", name).Error; err != nil {
			return err
		}
		return tx.Delete(&ReceiverCursor{}, "name = ?", name).Error
	})
}
