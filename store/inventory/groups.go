package inventory

import "gorm.io/gorm"

// ClientGroup is a row of the table that server/groups writes.
type ClientGroup struct {
	Name   string `gorm:"primaryKey"`
	Record string // JSON.
}

// ClientGroups returns all groups of clients.
func (db *DB) ClientGroups() ([]ClientGroup, error) {
	return find[ClientGroup](db, db.orm.Order("name"))
}

// SaveClientGroup adds or replaces a group.
func (db *DB) SaveClientGroup(row ClientGroup) error { return db.writeEach(upsert([]ClientGroup{row})) }

// DeleteClientGroup deletes a group, if it is there.
func (db *DB) DeleteClientGroup(name string) error {
	return db.write(func(tx *gorm.DB) error { return tx.Delete(&ClientGroup{}, "name = ?", name).Error })
}
