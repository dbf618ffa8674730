package inventory

import "gorm.io/gorm"

// Revocation is a row of the table that server/revocations writes. It has no foreign key, because it must outlast
// the row of its volume when that is read again from the pool.
type Revocation struct {
	VolumeID string `gorm:"primaryKey"`
	Who      string `gorm:"primaryKey"`
	Change   string // JSON.
}

// Revocations returns all revocations.
func (db *DB) Revocations() ([]Revocation, error) { return find[Revocation](db, db.orm.Order("rowid")) }

// ReplaceRevocations makes rows the revocations of one volume.
func (db *DB) ReplaceRevocations(volumeID string, rows []Revocation) error {
	return db.writeEach(func(tx *gorm.DB) error {
		return tx.Delete(&Revocation{}, "volume_id = ?", volumeID).Error
	}, upsert(rows))
}
