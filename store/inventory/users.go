package inventory

import "gorm.io/gorm"

// User is a row of the table that server/users writes.
type User struct {
	Name   string `gorm:"primaryKey"`
	UID    uint32 `gorm:"column:uid"` // Unique, so that restored settings can't add a second user with one UID.
	Record string // JSON.
}

// Users returns all users.
func (db *DB) Users() ([]User, error) { return find[User](db, db.orm.Order("name")) }

// SaveUser adds or replaces a user.
func (db *DB) SaveUser(row User) error { return db.writeEach(upsert([]User{row})) }

// DeleteUser deletes a user, if it is there.
func (db *DB) DeleteUser(name string) error {
	return db.write(func(tx *gorm.DB) error { return tx.Delete(&User{}, "name = ?", name).Error })
}
