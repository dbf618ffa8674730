package inventory

import "gorm.io/gorm"

// BackupTarget is a row of a table that server/backup writes, as is [Backup].
type BackupTarget struct {
	Name     string `gorm:"primaryKey"`
	Settings string // JSON, with secrets.
	Status   string // JSON.
}

// Backup is a backup that a target held when it was last listed. The repository is the authority.
type Backup struct {
	Target string `gorm:"primaryKey"`
	ID     string `gorm:"primaryKey"`
	Entry  string // JSON.
}

// BackupTargets returns all targets.
func (db *DB) BackupTargets() ([]BackupTarget, error) { return find[BackupTarget](db, db.orm) }

// Backups returns the backups of one target.
func (db *DB) Backups(target string) ([]Backup, error) {
	return find[Backup](db, db.orm.Where("target = ?", target))
}

// SaveBackupTarget adds or replaces a target, and adds and removes some of its backups, atomically.
func (db *DB) SaveBackupTarget(target BackupTarget, added []Backup, removedIDs []string) error {
	return db.writeEach(upsert([]BackupTarget{target}), upsert(added), func(tx *gorm.DB) error {
		for _, id := range removedIDs {
			if err := tx.Delete(&Backup{}, "target = ? AND id = ?", target.Name, id).Error; err != nil {
				return err
			}
		}
		return nil
	})
}

// DeleteBackupTarget removes a target with the rows of its backups.
func (db *DB) DeleteBackupTarget(name string) error {
	return db.write(func(tx *gorm.DB) error { return tx.Delete(&BackupTarget{}, "name = ?", name).Error })
}
