package inventory

import "gorm.io/gorm"

// Peer is a row of the table that server/replicate/peers writes.
type Peer struct {
	Name   string `gorm:"primaryKey"`
	Record string // JSON. It holds the peer's token.
}

// Peers returns all peers.
func (db *DB) Peers() ([]Peer, error) { return find[Peer](db, db.orm) }

// SavePeer adds or replaces a peer.
func (db *DB) SavePeer(peer Peer) error { return db.writeEach(upsert([]Peer{peer})) }

// DeletePeer removes a peer, if it is there.
func (db *DB) DeletePeer(name string) error {
	return db.write(func(tx *gorm.DB) error { return tx.Delete(&Peer{}, "name = ?", name).Error })
}
