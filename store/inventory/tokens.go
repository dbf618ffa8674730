package inventory

import (
	"time"

	"gorm.io/gorm"
)

// Token is a row of the table that server/auth writes.
type Token struct {
	Name      string `gorm:"primaryKey"`
	Role      string
	Hash      []byte // Of the secret, which is not kept.
	CreatedAt time.Time

	Scope      string
	QuotaBytes int64
	ExpiresAt  *time.Time
}

// Tokens returns all tokens, in order of name.
func (db *DB) Tokens() ([]Token, error) { return find[Token](db, db.orm.Order("name")) }

// CreateToken adds a token. It returns [ErrExists] if the name is taken.
func (db *DB) CreateToken(token Token) error {
	return db.write(func(tx *gorm.DB) error { return tx.Create(&token).Error })
}

// DeleteToken removes a token, if it is there.
func (db *DB) DeleteToken(name string) error {
	return db.write(func(tx *gorm.DB) error { return tx.Delete(&Token{}, "name = ?", name).Error })
}
